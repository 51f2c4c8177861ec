//! Lets `rouse wake` and `rouse sleep` work in local mode, where files and a channel stand in for the API server.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use http::{HeaderName, Method, Request, Response, StatusCode};
use http_body_util::Full;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rouse_api::{
    ObjectKey,
    crd::Sleep,
    route::{AWAKE_UNTIL, SLEEP_AT},
};
use rouse_demand::Store;
use rouse_platform::endpoint;
use tokio::{sync::mpsc, time::sleep};

use super::document::Query;

/// A command must have this header. A browser does not send it to another site without asking that site first.
pub const COMMAND_HEADER: HeaderName = HeaderName::from_static("x-rouse-command");

const CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub enum Command {
    /// Gives the route these values of its two annotations.
    Annotate { route: ObjectKey, awake_until: Option<Timestamp>, sleep_at: Option<Timestamp> },
    /// Stops the route's processes, since it has been asked to sleep and its requests have ended.
    Sleep(ObjectKey, Sleep),
}

pub(super) fn annotate(
    request: &Request<()>,
    query: &Query,
    commands: &mpsc::Sender<Command>,
) -> Response<Full<Bytes>> {
    if request.method() != Method::POST || !request.headers().contains_key(COMMAND_HEADER) {
        return endpoint::text(StatusCode::FORBIDDEN, "use `rouse wake` or `rouse sleep`");
    }
    let time = |name| Some(query.get(name)).filter(|text| !text.is_empty()).map(str::parse).transpose();
    let (Some(route), Ok(awake_until), Ok(sleep_at)) =
        (ObjectKey::parse(query.get("route")), time(AWAKE_UNTIL), time(SLEEP_AT))
    else {
        return endpoint::phrase(StatusCode::BAD_REQUEST);
    };
    let sent = commands.try_send(Command::Annotate { route, awake_until, sleep_at });
    endpoint::phrase(if sent.is_ok() { StatusCode::ACCEPTED } else { StatusCode::SERVICE_UNAVAILABLE })
}

pub(super) async fn send_sleeps(store: &Store, commands: &mpsc::Sender<Command>) -> Infallible {
    loop {
        sleep(CHECK_INTERVAL).await;
        store.read(|view| {
            for (route, requested) in view.due_sleeps().filter(|(route, _)| view.is_quiet(route)) {
                let sleep =
                    Sleep { requested: Some(Time(requested)), time: Time(view.wall_clock), refusal: None };
                // A sleep that finds the channel full is still due at the next check.
                let _ = commands.try_send(Command::Sleep(route.clone(), sleep));
            }
        });
    }
}
