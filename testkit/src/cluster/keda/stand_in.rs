//! Scales on external triggers as KEDA 2.20 and the HPA controller do together.
//!
//! The stand-in copies the behaviour that a scaler must cope with: it goes to zero only at a poll, backs off after a
//! failed stream, and rereads targets only when its ScaledObject or HPA is touched.

use std::{collections::HashMap, pin::pin, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, future::join_all};
use k8s_openapi::{api::autoscaling::v1::Scale, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, TypeMeta},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    jobs,
    trigger::{MISSING_KEY, Trigger},
};
use crate::cluster::Cluster;

const HPA_PERIOD: Duration = Duration::from_secs(1);
/// In this time an HPA by default doubles a workload, or adds four pods.
const GROWTH_PERIOD: Duration = Duration::from_secs(15);
const MIN_BACKOFF: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

pub(in crate::cluster) async fn run(cluster: &Cluster) -> Result<()> {
    tokio::try_join!(
        follow(cluster, "ScaledObject", Scaler::start),
        follow(cluster, "ScaledJob", jobs::scale)
    )
    .map(drop)
}

/// Runs `scale` for each generation of each object.
async fn follow<F>(cluster: &Cluster, kind: &str, scale: fn(Cluster, Value) -> F) -> Result<()>
where
    F: Future<Output = ()> + Send + 'static,
{
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("keda.sh", "v1alpha1", kind));
    let events = watcher(
        Api::<DynamicObject>::all_with(cluster.client.clone(), &resource),
        watcher::Config::default(),
    );
    let mut events = pin!(events.default_backoff());
    let mut loops = HashMap::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                let generation = object.metadata.generation;
                if loops.get(&object.uid()).is_none_or(|(running, _)| *running != generation) {
                    let uid = object.uid();
                    let mut object = serde_json::to_value(object)?;
                    object["apiVersion"] = "keda.sh/v1alpha1".into();
                    object["kind"] = kind.into();
                    let scaler = scale(cluster.clone(), object);
                    loops.insert(uid, (generation, AbortOnDropHandle::new(tokio::spawn(scaler))));
                }
            }
            Ok(watcher::Event::Delete(object)) => {
                loops.remove(&object.uid());
                // The workload may be gone too.
                let _ =
                    Scaler::new(cluster.clone(), serde_json::to_value(object)?, Vec::new()).restore().await;
            }
            _ => {}
        }
    }
    Ok(())
}

struct Scaler {
    cluster: Cluster,
    object: Value,
    triggers: Vec<Trigger>,
    /// When a trigger was last active. The lock is held for each whole decision, as KEDA locks a ScaledObject.
    last_active: Mutex<Option<Instant>>,
}

impl Scaler {
    async fn start(cluster: Cluster, object: Value) {
        let triggers = loop {
            match Trigger::all_of(&cluster, &object).await {
                Ok(triggers) => break triggers,
                // KEDA takes a missing key as empty, and keeps that until the ScaledObject's next generation.
                Err(error) if error.downcast_ref() == Some(&MISSING_KEY) => return,
                Err(_) => sleep(HPA_PERIOD).await,
            }
        };
        Self::new(cluster, object, triggers).run().await;
    }

    fn new(cluster: Cluster, object: Value, triggers: Vec<Trigger>) -> Self {
        Self { cluster, object, triggers, last_active: Mutex::new(None) }
    }

    /// Does what KEDA's finalizer does for a ScaledObject that is deleted.
    async fn restore(&self) -> Result<()> {
        match self.object["status"]["originalReplicaCount"].as_u64() {
            Some(replicas) if self.object["spec"]["advanced"]["restoreToOriginalReplicaCount"] == true => {
                self.scale(replicas).await
            }
            _ => Ok(()),
        }
    }

    fn setting(&self, field: &str, default: u64) -> u64 {
        self.object["spec"][field].as_u64().unwrap_or(default)
    }

    async fn run(self) {
        while let Err(error) = self.reconcile().await {
            let _ = self.report(false, &format!("{error:#}")).await;
            sleep(HPA_PERIOD).await;
        }
        let poll = async {
            loop {
                // A failed trigger changes nothing.
                let _ = self.poll().await;
                sleep(Duration::from_secs(self.setting("pollingInterval", 30))).await;
            }
        };
        let hpa = async {
            let mut growth = None;
            loop {
                sleep(HPA_PERIOD).await;
                let _ = self.sync_hpa(&mut growth).await;
            }
        };
        tokio::join!(
            poll,
            hpa,
            join_all(
                self.triggers.iter().filter(|trigger| trigger.pushes).map(|trigger| self.listen(trigger))
            )
        );
    }

    /// Checks the target, and writes the HPA with the triggers' present targets.
    async fn reconcile(&self) -> Result<()> {
        let replicas = self.replicas().await.context("no correct scaleTargetRef")?;
        if self.cluster.get(&self.object).await?["status"]["originalReplicaCount"].is_null() {
            self.cluster.patch_status(&self.object, json!({ "originalReplicaCount": replicas })).await?;
        }
        let mut metrics = Vec::new();
        for (index, trigger) in self.triggers.iter().enumerate() {
            metrics.extend(trigger.specs().await?.into_iter().map(|spec| {
                let target = json!({"type": "AverageValue", "averageValue": spec.target_size.to_string()});
                json!({"type": "External", "external": {"metric": {"name": format!("s{index}-{}", spec.metric_name)}, "target": target}})
            }));
        }
        ensure!(!metrics.is_empty(), "no metric specs");
        let mut hpa = self.hpa();
        let target = self.target();
        let kind = &self.object["kind"];
        let metadata = &self.object["metadata"];
        let owner = json!({"apiVersion": self.object["apiVersion"], "kind": kind, "name": metadata["name"], "uid": metadata["uid"]});
        hpa["metadata"]["ownerReferences"] = json!([owner]);
        hpa["spec"] = json!({
            "scaleTargetRef": {"apiVersion": target["apiVersion"], "kind": target["kind"], "name": target["metadata"]["name"]},
            "minReplicas": self.setting("minReplicaCount", 0).max(1),
            "maxReplicas": self.setting("maxReplicaCount", 100),
            "metrics": metrics,
        });
        self.cluster.apply(&hpa).await?;
        self.report(true, "ready for scaling").await
    }

    async fn report(&self, ready: bool, message: &str) -> Result<()> {
        let conditions =
            [json!({"type": "Ready", "status": if ready { "True" } else { "False" }, "message": message})];
        let target = self.target();
        let ApiResource { group, version, kind, plural, .. } =
            ApiResource::from_gvk(&GroupVersionKind::try_from(serde_json::from_value::<TypeMeta>(target)?)?);
        let status = json!({
            "conditions": conditions,
            "hpaName": self.hpa()["metadata"]["name"],
            "scaleTargetGVKR": {"group": group, "version": version, "kind": kind, "resource": plural},
        });
        self.cluster.patch_status(&self.object, status).await.map(drop)
    }

    async fn poll(&self) -> Result<()> {
        let mut active = false;
        for trigger in &self.triggers {
            for spec in trigger.specs().await? {
                trigger.value(spec.metric_name).await?;
                active |=
                    trigger.client.clone().is_active(trigger.reference.clone()).await?.into_inner().result;
            }
        }
        self.decide(active).await
    }

    async fn listen(&self, trigger: &Trigger) {
        let mut backoff = MIN_BACKOFF;
        loop {
            let stream = async {
                let mut pushes =
                    trigger.client.clone().stream_is_active(trigger.reference.clone()).await?.into_inner();
                while let Some(push) = pushes.message().await? {
                    if push.result {
                        let _ = self.decide(true).await;
                    }
                }
                anyhow::Ok(())
            };
            if stream.await.is_ok() {
                backoff = MIN_BACKOFF;
            }
            sleep(backoff).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    /// Does KEDA's part of scaling, between zero and the minimum.
    async fn decide(&self, active: bool) -> Result<()> {
        let mut last_active = self.last_active.lock().await;
        let replicas = self.replicas().await?;
        let min = self.setting("minReplicaCount", 0);
        if active {
            *last_active = Some(Instant::now());
        }
        let created: Timestamp =
            self.object["metadata"]["creationTimestamp"].as_str().unwrap_or_default().parse()?;
        let cooled = match *last_active {
            Some(at) => at.elapsed().as_secs() >= self.setting("cooldownPeriod", 300),
            None => {
                created + Duration::from_secs(self.setting("initialCooldownPeriod", 0)) <= Timestamp::now()
            }
        };
        match (active, replicas) {
            (true, 0) => self.scale(min.max(1)).await?,
            (false, 1..) if min == 0 && cooled => self.scale(0).await?,
            (false, _) if replicas < min => self.scale(min).await?,
            _ => {}
        }
        if active {
            let now = Time(Timestamp::now());
            self.cluster.patch_status(&self.object, json!({ "lastActiveTime": now })).await?;
        }
        Ok(())
    }

    /// Does the HPA controller's part of scaling, from one replica up. `growth` is when the present `GROWTH_PERIOD`
    /// began, and the replicas at that time.
    async fn sync_hpa(&self, growth: &mut Option<(Instant, u64)>) -> Result<()> {
        let hpa = self.cluster.get(&self.hpa()).await?;
        if hpa["metadata"]["annotations"].is_object() {
            self.cluster.patch(&hpa, json!({"metadata": {"annotations": null}})).await?;
            return self.reconcile().await;
        }
        let _deciding = self.last_active.lock().await;
        let replicas = self.replicas().await?;
        let selector = self.read_scale().await?.status.and_then(|it| it.selector);
        if replicas == 0 || selector.is_none_or(|selector| selector.is_empty()) {
            return Ok(());
        }
        let mut wanted = self.setting("minReplicaCount", 0).max(1);
        for metric in hpa["spec"]["metrics"].as_array().into_iter().flatten() {
            let name =
                metric["external"]["metric"]["name"].as_str().and_then(|name| name[1..].split_once('-'));
            let (index, name) = name.context("not one of our metrics")?;
            let target: f64 =
                metric["external"]["target"]["averageValue"].as_str().context("no target")?.parse()?;
            let trigger = self.triggers.get(index.parse::<usize>()?).context("no such trigger")?;
            wanted = wanted.max((trigger.value(name.into()).await? / target).ceil() as u64);
        }
        let wanted = wanted.min(self.setting("maxReplicaCount", 100));
        growth.take_if(|(since, _)| since.elapsed() >= GROWTH_PERIOD);
        let base =
            if wanted > replicas { growth.get_or_insert((Instant::now(), replicas)).1 } else { replicas };
        let wanted = wanted.min((base * 2).max(base + 4).max(replicas));
        if wanted == replicas { Ok(()) } else { self.scale(wanted).await }
    }

    fn hpa(&self) -> Value {
        let metadata = &self.object["metadata"];
        let usual = format!("keda-hpa-{}", metadata["name"].as_str().unwrap_or_default());
        let name = self.object["spec"]["advanced"]["horizontalPodAutoscalerConfig"]["name"]
            .as_str()
            .unwrap_or(&usual);
        json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name, "namespace": metadata["namespace"]}})
    }

    fn target(&self) -> Value {
        let target = &self.object["spec"]["scaleTargetRef"];
        json!({
            "apiVersion": target["apiVersion"].as_str().unwrap_or("apps/v1"),
            "kind": target["kind"].as_str().unwrap_or("Deployment"),
            "metadata": {"name": target["name"], "namespace": self.object["metadata"]["namespace"]},
        })
    }

    async fn read_scale(&self) -> Result<Scale> {
        let target = self.target();
        let (api, name) = self.cluster.locate(&target)?;
        Ok(api.get_scale(name).await?)
    }

    async fn replicas(&self) -> Result<u64> {
        Ok(self.read_scale().await?.spec.and_then(|spec| spec.replicas).unwrap_or(0).try_into()?)
    }

    async fn scale(&self, replicas: u64) -> Result<()> {
        let target = self.target();
        let (api, name) = self.cluster.locate(&target)?;
        api.patch_scale(
            name,
            &PatchParams::default(),
            &Patch::Merge(json!({"spec": {"replicas": replicas}})),
        )
        .await?;
        Ok(())
    }
}
