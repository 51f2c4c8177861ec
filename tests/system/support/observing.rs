//! Reading what a namespace holds, as a user would.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use rouse_testkit::{cluster::third_party, peers::http::get};

use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::*;

impl Tenant {
    /// `resource` may be a comma list, and `selectors` are kubectl's flags.
    pub(crate) async fn list(&self, resource: &str, selectors: &[&str]) -> Result<Vec<Value>> {
        let mut list: Value =
            serde_json::from_str(&self.kubectl(&[&["get", resource, "-o=json"], selectors].concat()).await?)?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    pub(crate) async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        output_of(Command::new("kubectl").args(arguments).args(["--namespace", &self.namespace])).await
    }

    /// Cheaper than `list`, for polling. `group` is `api/v1` or `apis/GROUP/VERSION`.
    pub(crate) async fn items(&self, group: &str, query: &str) -> Result<Vec<Value>> {
        let list = self.cluster.raw(&format!("/{group}/namespaces/{}/{query}", self.namespace)).await?;
        Ok(serde_json::from_value(serde_json::from_str::<Value>(&list)?["items"].take())?)
    }

    /// The type and the message of each Event with this reason.
    pub(crate) async fn events(&self, reason: &str) -> Result<Vec<String>> {
        let events = self.items("api/v1", &format!("events?fieldSelector=reason%3D{reason}")).await?;
        Ok(events
            .iter()
            .map(|event| format!("{}: {}", string(&event["type"]), string(&event["message"])))
            .collect())
    }

    /// Waits for an Event on an object of this name, and returns its message.
    pub(crate) async fn until_event(&self, name: &str, reason: &str) -> Result<String> {
        let query = format!("events?fieldSelector=reason%3D{reason},involvedObject.name%3D{name}");
        eventually(&format!("a {reason} Event on {name}"), async || {
            let events = self.items("api/v1", &query).await?;
            Ok(string(&events.first().context("there is none")?["message"]).to_owned())
        })
        .await
    }

    /// The Service's address and first port, once it takes connections.
    pub(crate) async fn address_of(&self, service: &str) -> Result<SocketAddr> {
        eventually(&format!("Service {service}"), async || {
            let spec = &self.get("Service", service).await?["spec"];
            let address = format!("{}:{}", string(&spec["clusterIP"]), spec["ports"][0]["port"]).parse()?;
            get(address, "unrouted.invalid", "/").await?;
            Ok(address)
        })
        .await
    }

    /// The Service's endpoints in any state, with their first port, in order.
    pub(crate) async fn pods_behind(&self, service: &str) -> Result<Vec<SocketAddr>> {
        let query = format!("endpointslices?labelSelector=kubernetes.io/service-name%3D{service}");
        let mut pods = Vec::new();
        for slice in self.items("apis/discovery.k8s.io/v1", &query).await? {
            for pod in slice["endpoints"].as_array().into_iter().flatten() {
                pods.push(format!("{}:{}", string(&pod["addresses"][0]), slice["ports"][0]["port"]).parse()?);
            }
        }
        pods.sort();
        Ok(pods)
    }

    /// The addresses alone, since an ingress Service lists the interceptors with its namespace's own port.
    pub(crate) async fn addresses_behind(&self, service: &str) -> Result<Vec<IpAddr>> {
        Ok(self.pods_behind(service).await?.iter().map(SocketAddr::ip).collect())
    }

    /// Waits until a Deployment has this many pods in all, each ready and of its present template.
    pub(crate) async fn until_rolled_out(&self, name: &str, replicas: usize) -> Result<()> {
        eventually(&format!("the roll-out of {name}"), async || {
            let deployment = self.get("Deployment", name).await?;
            let status = &deployment["status"];
            ensure!(status["observedGeneration"] == deployment["metadata"]["generation"], "{status}");
            ensure!(
                ["replicas", "updatedReplicas", "readyReplicas"]
                    .iter()
                    .all(|count| status[count] == replicas),
                "{status}"
            );
            let labels = deployment["spec"]["selector"]["matchLabels"].as_object().context("no selector")?;
            let labels: Vec<_> =
                labels.iter().map(|(name, value)| format!("{name}%3D{}", string(value))).collect();
            let pods = self.items("api/v1", &format!("pods?labelSelector={}", labels.join(","))).await?;
            ensure!(pods.len() == replicas, "{} pods", pods.len());
            Ok(())
        })
        .await
    }

    /// Whether RBAC lets an account of the admin namespace list a resource here.
    pub(crate) async fn may_list(
        &self,
        admin: &Tenant,
        account: &str,
        group: &str,
        resource: &str,
    ) -> Result<bool> {
        let spec = json!({
            "user": format!("system:serviceaccount:{}:{account}", admin.namespace),
            "resourceAttributes": {"namespace": self.namespace, "verb": "list", "group": group, "resource": resource},
        });
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "metadata": {"name": ""}, "spec": spec});
        Ok(self.cluster.create(&review).await?["status"]["allowed"] == true)
    }

    /// Waits until this admin namespace has the record that gives a host to the tenant.
    pub(crate) async fn until_claimed(&self, tenant: &Tenant, host: &str) -> Result<()> {
        eventually(&format!("the claim to {host}"), async || {
            let record = self.get("ConfigMap", &format!("{PREFIX}-claims.{}", tenant.namespace)).await?;
            let mut claims = string(&record["data"]["hosts"]).lines();
            ensure!(claims.any(|claim| claim.split(' ').next() == Some(host)), "{record}");
            Ok(())
        })
        .await
    }

    /// Waits, without waking the app, until an installed interceptor has the route `name`.
    pub(crate) async fn until_routed(&self, proxy: SocketAddr, name: &str) -> Result<()> {
        let route = format!("{}/{name}", self.namespace);
        eventually(&format!("the route {route}"), async || {
            let queue = get((proxy.ip(), 9090).into(), "admin", "/queue").await?.json()?;
            ensure!(queue.get(&route).is_some(), "{queue}");
            Ok(())
        })
        .await
    }

    /// Requests to the app `name` that stay open until their connections are dropped.
    pub(crate) async fn open_requests(
        &self,
        proxy: SocketAddr,
        name: &str,
        count: usize,
    ) -> Result<Vec<TcpStream>> {
        let mut open = Vec::new();
        for _ in 0..count {
            let mut client = TcpStream::connect(proxy).await?;
            client
                .write_all(format!("GET /gate HTTP/1.1\r\nHost: {}\r\n\r\n", self.host(name)).as_bytes())
                .await?;
            open.push(client);
        }
        Ok(open)
    }

    /// Sends one request to the sleeping app `name`, and checks that it was held and then answered by that app.
    pub(crate) async fn wakes_through(&self, proxy: SocketAddr, name: &str) -> Result<()> {
        ensure!(self.get("Deployment", name).await?["spec"]["replicas"] == 0, "{name} is not asleep");
        let reply = get(proxy, &self.host(name), "/").await?;
        ensure!(reply.header("x-keda-http-cold-start") == Some("true"), "{reply:?}");
        ensure!(reply.json()?["app"] == format!("{}/{name}", self.namespace), "{reply:?}");
        Ok(())
    }
}

/// Empty for anything but a string.
pub(crate) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns a folder of other projects' files. A test that calls this is ignored where `build.rs` does not find it.
pub(crate) fn test_data(folder: &str) -> Result<PathBuf> {
    third_party(folder).with_context(|| format!("there is no `{folder}` data; see CONTRIBUTING.md"))
}
