//! Makes the requests that KEDA and the HPA will make for a workload. `rouse_diagnosis` judges the result.

use k8s_openapi::{
    api::authorization::v1::{LocalSubjectAccessReview, ResourceAttributes, SubjectAccessReviewSpec},
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ApiResource, ObjectMeta, PostParams},
};
use rouse_api::{ObjectKey, is_dns_name, scaled_object};
use rouse_diagnosis::rules::workload::{Diagnosis, Lookup, Workload};
use rouse_platform::describe;

use crate::{
    model::ScaleRequirements,
    store::{DiscoveredKind, Discovery},
    write,
};

pub(super) struct Probe {
    pub(super) keda_account: Option<ObjectKey>,
    pub(super) requirements: ScaleRequirements,
}

impl Probe {
    /// An error says why the workload cannot be examined.
    pub(super) async fn examine(&self, client: &Client, discovery: &Discovery) -> Result<Diagnosis, String> {
        let ScaleRequirements { target, api_version, fewest_replicas, can_grow } = &self.requirements;
        let kind = discovery.kind(client, api_version, &target.kind).await?;
        let lookup = match &kind {
            Some(kind) => self.look_up(client, kind).await.map_err(|error| describe(&error))?,
            None => Lookup::KindNotFound,
        };
        let workload = Workload {
            api_version,
            kind: &target.kind,
            name: &target.key.name,
            fewest_replicas: *fewest_replicas,
            can_grow: *can_grow,
            schema: kind.as_ref().and_then(|kind| kind.schema.as_ref()),
        };
        Ok(workload.diagnose(&lookup, Timestamp::now()))
    }

    async fn look_up(&self, client: &Client, kind: &DiscoveredKind) -> kube::Result<Lookup> {
        let key = &self.requirements.target.key;
        if !kind.has_scale {
            return Ok(Lookup::NoScaleSubresource);
        }
        if let Some(forbidden) = self.missing_right(client, &kind.resource).await {
            return Ok(forbidden);
        }
        // A user wrote the name, and it is about to become part of a path.
        if !is_dns_name(&key.name) {
            return Ok(Lookup::ObjectNotFound);
        }
        match write::api(client, &kind.resource, &key.namespace).get_scale(&key.name).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Lookup::ObjectNotFound),
            Err(kube::Error::Api(it)) if it.code == 500 && it.message.contains("spec replicas field") => {
                Ok(Lookup::ReplicasUnset)
            }
            scale => Ok(Lookup::Found(Box::new(scale?))),
        }
    }

    /// The operator checks KEDA's rights, because KEDA only writes to its log when it may not use `/scale`.
    async fn missing_right(&self, client: &Client, resource: &ApiResource) -> Option<Lookup> {
        for (verb, subresource) in [("update", "scale"), ("get", "scale"), ("get", "")] {
            if self.keda_may(client, verb, resource, subresource).await? {
                continue;
            }
            // An account that may not even watch ScaledObjects is not KEDA's, so its rights mean nothing.
            if !self.keda_may(client, "watch", &scaled_object::resource(), "").await? {
                return None;
            }
            return Some(Lookup::Forbidden {
                account: self.keda_account.clone()?,
                verb,
                group: resource.group.clone(),
                resource: format!("{}/{subresource}", resource.plural).trim_end_matches('/').into(),
            });
        }
        None
    }

    /// Returns `None` if KEDA's account is not known, or the API server does not answer the question.
    async fn keda_may(
        &self,
        client: &Client,
        verb: &str,
        resource: &ApiResource,
        subresource: &str,
    ) -> Option<bool> {
        let account = self.keda_account.as_ref()?;
        let key = &self.requirements.target.key;
        let namespace = Some(key.namespace.to_string());
        let spec = SubjectAccessReviewSpec {
            user: Some(format!("system:serviceaccount:{}:{}", account.namespace, account.name)),
            groups: Some(vec![
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{}", account.namespace),
                "system:authenticated".into(),
            ]),
            resource_attributes: Some(ResourceAttributes {
                namespace: namespace.clone(),
                verb: Some(verb.into()),
                group: Some(resource.group.clone()),
                resource: Some(resource.plural.clone()),
                subresource: Some(subresource.into()),
                name: Some(key.name.to_string()),
                ..ResourceAttributes::default()
            }),
            ..SubjectAccessReviewSpec::default()
        };
        let metadata = ObjectMeta { namespace, ..ObjectMeta::default() };
        let review = LocalSubjectAccessReview { metadata, spec, status: None };
        let reviews = Api::namespaced(client.clone(), &key.namespace);
        Some(reviews.create(&PostParams::default(), &review).await.ok()?.status?.allowed)
    }
}
