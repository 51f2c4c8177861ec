//! Warning Events on routes.

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};

use crate::FIELD_MANAGER;

/// A failure is only logged: the route's status says the same.
pub(super) async fn warn(client: &Client, route: ObjectReference, reason: &str, message: String) {
    let events = Api::<Event>::namespaced(client.clone(), route.namespace.as_deref().unwrap_or_default());
    let now = Some(Time(Timestamp::now()));
    let event = Event {
        metadata: ObjectMeta {
            generate_name: route.name.as_ref().map(|name| format!("{name}-")),
            ..ObjectMeta::default()
        },
        involved_object: route,
        type_: Some("Warning".into()),
        reason: Some(reason.into()),
        message: Some(message),
        source: Some(EventSource { component: Some(FIELD_MANAGER.into()), host: None }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    };
    if let Err(error) = events.create(&PostParams::default(), &event).await {
        tracing::warn!(reason, cause = rouse_platform::describe(&error), "cannot record an Event");
    }
}
