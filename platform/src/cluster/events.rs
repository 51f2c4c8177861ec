//! Records Events on the objects that users write.

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

/// An Event's message is cut to this length. The object's status has the whole message.
const MAX_MESSAGE_CHARS: usize = 1_024;

/// Records an Event. A failure is only logged, because the object's status says the same as the Event.
pub async fn record(
    client: &Client,
    component: &str,
    object: ObjectReference,
    severity: Severity,
    reason: &str,
    message: &str,
) {
    let generate_name = object.name.as_ref().map(|name| format!("{name}-"));
    let metadata = ObjectMeta { generate_name, ..ObjectMeta::default() };
    create(client, component, metadata, object, severity, reason, message).await;
}

/// Records a warning, unless an Event with this `id` is still stored.
pub async fn warn_once(
    client: &Client,
    component: &str,
    object: ObjectReference,
    id: u64,
    reason: &str,
    message: &str,
) {
    let metadata = ObjectMeta { name: Some(format!("{component}-{id:016x}")), ..ObjectMeta::default() };
    create(client, component, metadata, object, Severity::Warning, reason, message).await;
}

async fn create(
    client: &Client,
    component: &str,
    metadata: ObjectMeta,
    object: ObjectReference,
    severity: Severity,
    reason: &str,
    message: &str,
) {
    let events = Api::<Event>::namespaced(client.clone(), object.namespace.as_deref().unwrap_or("default"));
    let now = Some(Time(Timestamp::now()));
    let event = Event {
        metadata,
        involved_object: object,
        type_: Some(format!("{severity:?}")),
        reason: Some(reason.into()),
        message: Some(message.chars().take(MAX_MESSAGE_CHARS).collect()),
        source: Some(EventSource { component: Some(component.into()), host: None }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    };
    match events.create(&PostParams::default(), &event).await {
        Err(kube::Error::Api(status)) if status.code == 409 => {}
        Err(error) => tracing::warn!(reason, cause = crate::describe(&error), "cannot record an Event"),
        Ok(_) => {}
    }
}
