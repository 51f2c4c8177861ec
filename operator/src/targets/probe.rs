//! Asks the API server what KEDA and the HPA will, and names what would stop them.

use std::time::Duration;

use k8s_openapi::{
    api::{
        authorization::v1::{LocalSubjectAccessReview, ResourceAttributes, SubjectAccessReviewSpec},
        autoscaling::v1::Scale,
    },
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ObjectMeta, PostParams},
};
use rouse_api::{ObjectKey, is_dns_name, scaled_object};
use rouse_platform::{cluster::status::Verdict, describe};

use super::{
    Diagnosis, Subject,
    discovery::{Discovery, Kind, OtherReplicas},
};

/// For a new object's own operator to write its status.
const SELECTOR_GRACE: Duration = Duration::from_secs(5);
const ADAPT: &str = "scale it through a ScaleAdapter";

pub(crate) struct Probe<'a> {
    pub(super) client: &'a Client,
    pub(super) discovery: &'a Discovery,
    pub(super) keda_account: Option<ObjectKey>,
    pub(super) subject: Subject,
}

impl Probe<'_> {
    pub(super) async fn run(&self) -> Diagnosis {
        self.examine().await.unwrap_or_else(Diagnosis::Unknown)
    }

    /// An error says why the workload cannot be examined.
    async fn examine(&self) -> Result<Diagnosis, String> {
        let Subject { api_version, target, .. } = &self.subject;
        let (kind_name, name) = (&target.kind, &target.key.name);
        let fault = |reason, message| Ok(Diagnosis::Fault(Verdict::no(reason, message)));
        let Some(kind) =
            self.discovery.kind(self.client, api_version, kind_name).await?.filter(|it| it.namespaced)
        else {
            let fix = "Correct the apiVersion and the kind, or install its CRD";
            return fault(
                "KindNotFound",
                format!("{api_version} has no namespaced kind {kind_name}. {fix}."),
            );
        };
        if !kind.has_scale {
            let message = format!("{kind_name} has no /scale subresource. Add one to its CRD, or {ADAPT}.");
            return fault("NoScaleSubresource", message);
        }
        if let Some(verdict) = self.missing_right(&kind.resource).await {
            return Ok(Diagnosis::Fault(verdict));
        }
        let not_found =
            || fault("TargetNotFound", format!("{target} does not exist. Create it, or name another."));
        if !is_dns_name(name) {
            return not_found();
        }
        let field = kind.schema.as_ref().map_or("its replica field", |schema| &schema.replicas_path);
        let api =
            Api::<DynamicObject>::namespaced_with(self.client.clone(), &target.key.namespace, &kind.resource);
        let scale = match api.get_scale(name).await {
            Err(kube::Error::Api(status)) if status.code == 404 => return not_found(),
            Err(kube::Error::Api(status))
                if status.code == 500 && status.message.contains("spec replicas field") =>
            {
                return fault(
                    "ReplicasUnset",
                    format!("{target} does not set {field}, so its /scale fails. Set it."),
                );
            }
            scale => scale.map_err(|error| describe(&error))?,
        };
        let minimum = kind.schema.as_ref().map_or(0.0, |schema| schema.minimum);
        if minimum > f64::from(self.subject.fewest) {
            let can_grow = kind.schema.as_ref().is_some_and(|schema| schema.selector_path.is_some());
            let fix =
                if can_grow { "Raise the minimum replicas, or" } else { "It has no selector either, so" };
            let message = format!(
                "The schema of {kind_name} keeps {field} at {minimum} or more, so it cannot go to {}. \
                 {fix} {ADAPT} that has another value for zero.",
                self.subject.fewest
            );
            return fault("SchemaMinimum", message);
        }
        let misreading =
            format!("KEDA reads .spec.replicas of {target} as its count, but /scale writes {field}");
        match (
            self.selector(&kind, &scale),
            kind.schema.as_ref().and_then(|schema| schema.other_replicas.as_ref()),
        ) {
            (_, Some(OtherReplicas::AlwaysSet)) => fault(
                "ReplicasMisread",
                format!("{misreading}. So it cannot tell when it is at zero; {ADAPT}."),
            ),
            (Diagnosis::Sound, Some(OtherReplicas::Optional)) => {
                Err(format!("{misreading}. If the first is set, {ADAPT}"))
            }
            (diagnosis, _) => Ok(diagnosis),
        }
    }

    fn selector(&self, kind: &Kind, scale: &Scale) -> Diagnosis {
        let selector = scale.status.as_ref().and_then(|status| status.selector.as_deref());
        if !self.subject.grows || selector.is_some_and(|selector| !selector.is_empty()) {
            return Diagnosis::Sound;
        }
        let created = scale.metadata.creation_timestamp.as_ref();
        let is_new = created.is_some_and(|time| time.0 > Timestamp::now() - SELECTOR_GRACE);
        let cause = match kind.schema.as_ref().map(|schema| &schema.selector_path) {
            Some(None) => "Its CRD has no labelSelectorPath. Add one".into(),
            _ if is_new => return Diagnosis::TooEarly,
            Some(Some(path)) => format!(
                "Its CRD's labelSelectorPath is {path}, where nothing has been written. Point that at the field \
                 that its operator writes"
            ),
            None => "Give its CRD a labelSelectorPath that its operator writes".into(),
        };
        let target = &self.subject.target;
        let message = format!(
            "The /scale of {target} has no selector, so it wakes but the HPA never grows it. {cause}, or {ADAPT}."
        );
        Diagnosis::Fault(Verdict::no("SelectorMissing", message))
    }

    /// KEDA only logs it when it may not write `/scale`.
    async fn missing_right(&self, resource: &ApiResource) -> Option<Verdict> {
        let account = self.keda_account.as_ref()?;
        for (verb, subresource) in [("update", "scale"), ("get", "scale"), ("get", "")] {
            if self.allows(account, verb, resource, subresource).await? {
                continue;
            }
            // An account that cannot even do this is not KEDA's.
            self.allows(account, "watch", &scaled_object::resource(), "").await?.then_some(())?;
            let what = format!("{}/{subresource}", resource.plural);
            let message = format!(
                "KEDA's ServiceAccount {account} may not {verb} {} in the API group {:?}. Grant that, as with \
                 rbac.scaledRefKinds in KEDA's chart.",
                what.trim_end_matches('/'),
                resource.group
            );
            return Some(Verdict::no("Forbidden", message));
        }
        None
    }

    /// `None` if that cannot be found out.
    async fn allows(
        &self,
        account: &ObjectKey,
        verb: &str,
        resource: &ApiResource,
        subresource: &str,
    ) -> Option<bool> {
        let (key, accounts) = (&self.subject.target.key, "system:serviceaccounts");
        let namespace = Some(key.namespace.to_string());
        let spec = SubjectAccessReviewSpec {
            user: Some(format!("system:serviceaccount:{}:{}", account.namespace, account.name)),
            groups: Some(vec![
                accounts.into(),
                format!("{accounts}:{}", account.namespace),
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
        let review = LocalSubjectAccessReview {
            metadata: ObjectMeta { namespace, ..ObjectMeta::default() },
            spec,
            status: None,
        };
        let reviews = Api::namespaced(self.client.clone(), &key.namespace);
        Some(reviews.create(&PostParams::default(), &review).await.ok()?.status?.allowed)
    }
}
