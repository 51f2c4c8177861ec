//! Records Events on the objects that users write.

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{Api, Client, api::PostParams};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

/// An Event's message is cut to this length. The object's status has the whole message.
const MAX_MESSAGE_CHARS: usize = 1_024;

/// Records an Event under a name that the API server generates.
pub async fn record(
    client: &Client,
    component: &str,
    object: ObjectReference,
    severity: Severity,
    reason: &str,
    message: &str,
) {
    let generate_name = object.name.as_ref().map(|name| format!("{name}-"));
    let mut event = new(component, object, severity, reason, message);
    event.metadata.generate_name = generate_name;
    create(client, event).await;
}

/// Returns an Event that has no name yet.
pub fn new(component: &str, object: ObjectReference, severity: Severity, reason: &str, text: &str) -> Event {
    Event {
        involved_object: object,
        type_: Some(format!("{severity:?}")),
        reason: Some(reason.into()),
        message: Some(text.chars().take(MAX_MESSAGE_CHARS).collect()),
        source: Some(EventSource { component: Some(component.into()), host: None }),
        count: Some(1),
        ..Event::default()
    }
}

/// Dates and stores an Event, unless one of its name is still stored. A failure is only logged, because the object's
/// status says the same as the Event.
pub async fn create(client: &Client, mut event: Event) {
    event.first_timestamp = Some(Time(Timestamp::now()));
    event.last_timestamp = event.first_timestamp.clone();
    let namespace = event.involved_object.namespace.as_deref().unwrap_or("default");
    let reason = event.reason.as_deref();
    match Api::<Event>::namespaced(client.clone(), namespace).create(&PostParams::default(), &event).await {
        Err(kube::Error::Api(status)) if status.code == 409 => {}
        Err(error) => tracing::warn!(reason, cause = crate::describe(&error), "cannot record an Event"),
        Ok(_) => {}
    }
}
