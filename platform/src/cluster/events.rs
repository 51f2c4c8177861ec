//! Events on the objects that users write.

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

/// The status has the whole message.
const MAX_MESSAGE_CHARS: usize = 1_024;

/// A failure is only logged: the object's status says the same.
pub async fn record(
    client: &Client,
    component: &str,
    object: ObjectReference,
    severity: Severity,
    reason: &str,
    message: &str,
) {
    let events = Api::<Event>::namespaced(client.clone(), object.namespace.as_deref().unwrap_or("default"));
    let now = Some(Time(Timestamp::now()));
    let event = Event {
        metadata: ObjectMeta {
            generate_name: object.name.as_ref().map(|name| format!("{name}-")),
            ..ObjectMeta::default()
        },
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
    if let Err(error) = events.create(&PostParams::default(), &event).await {
        tracing::warn!(reason, cause = crate::describe(&error), "cannot record an Event");
    }
}
