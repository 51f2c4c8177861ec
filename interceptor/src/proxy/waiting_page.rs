//! The page that a browser gets while a workload starts.
//!
//! It reloads after a second, and the browser goes on showing it while that request is held, so
//! the app appears as soon as it is ready.

use std::time::Duration;

use http::{HeaderValue, Method, Response, StatusCode, header};
use rouse_api::route::WaitingPage;
use rouse_platform::html::escape;

use super::{Outbound, Payload, error::retry_after};
use crate::demand::Outlook;

const STYLE: &str = include_str!("waiting_page.css");
/// A refresh by itself does not reload an address that has a fragment.
const RELOAD: &str = r#"<script>setTimeout(()=>location.reload(),1000)</script>
<noscript><meta http-equiv="refresh" content="1"></noscript>"#;
/// The hash is that script's.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; \
                      script-src 'sha256-KQomJqmpvhAROMnHhy+BaZ8SL0JZUfyKyo7Z9rkQnEs='";
/// What Java's HttpURLConnection sends unless it is told otherwise.
const JAVA_ACCEPT: &str = "text/html, image/gif, image/jpeg";
/// A forgotten tab must not keep waking an app that cannot start.
const GIVE_UP: Duration = Duration::from_secs(600);

/// Whether a person is opening a page, and reloading it would repeat nothing.
pub(super) fn is_wanted(request: &Outbound) -> bool {
    let headers = request.headers();
    // Browsers leave that header out over plain HTTP.
    let navigates = match headers.get("sec-fetch-mode") {
        Some(mode) => mode == "navigate",
        None => headers
            .get(header::ACCEPT)
            .and_then(|types| types.to_str().ok())
            .is_some_and(|types| types.contains("text/html") && !types.starts_with(JAVA_ACCEPT)),
    };
    navigates && request.method() == Method::GET
}

pub(super) fn respond(page: &WaitingPage, outlook: Outlook) -> Response<Payload> {
    let mut response = Response::new(Payload::Fixed(render(page, outlook).into()));
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    let fixed = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8"),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response.headers_mut().extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response.headers_mut().insert(header::RETRY_AFTER, retry_after(outlook));
    response
}

fn render(page: &WaitingPage, Outlook { elapsed, typical }: Outlook) -> String {
    const UNKNOWN: &str = r#"<div class="bar unknown"><div></div></div>"#;
    let (bar, estimate) = match typical {
        _ if elapsed >= GIVE_UP => (String::new(), "It has not started. Try again later.".to_owned()),
        Some(typical) if elapsed > typical.mul_f32(1.5) + Duration::from_secs(2) => {
            (UNKNOWN.to_owned(), "This is taking longer than usual.".to_owned())
        }
        Some(typical) => {
            let timing = format!(
                "animation-duration:{}ms;animation-delay:-{}ms",
                typical.as_millis(),
                elapsed.as_millis()
            );
            (
                format!(r#"<div class="bar"><div style="{timing}"></div></div>"#),
                format!("This usually takes {}.", roughly(typical)),
            )
        }
        None => (UNKNOWN.to_owned(), "This may take a moment.".to_owned()),
    };
    let reload = if elapsed < GIVE_UP { RELOAD } else { "" };
    let title = escape(page.title.as_deref().unwrap_or("Waking up"));
    let message =
        page.message.as_deref().unwrap_or("This site was asleep. It will open here as soon as it is ready.");
    let message = escape(message);
    // The icon keeps the browser from asking for one, which would be held.
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
{reload}
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{STYLE}</style>
<main>
<div class="dawn"><div></div></div>
<h1 dir="auto">{title}</h1>
<p dir="auto">{message}</p>
{bar}
<small role="status">{estimate}</small>
</main>
</html>
"#
    )
}

fn roughly(time: Duration) -> String {
    match time.as_secs_f32().round() as u64 {
        0..3 => "a few seconds".to_owned(),
        seconds @ 3..20 => format!("about {seconds} seconds"),
        seconds @ 20..90 => format!("about {} seconds", (seconds + 2) / 5 * 5),
        seconds => format!("about {} minutes", (seconds + 30) / 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_turns_from_an_estimate_to_an_apology_and_then_stops_reloading() {
        let page = WaitingPage { after: Duration::ZERO, title: None, message: None };
        let at = |seconds| {
            render(
                &page,
                Outlook { elapsed: Duration::from_secs(seconds), typical: Some(Duration::from_secs(43)) },
            )
        };
        assert!(at(60).contains("about 45 seconds") && at(70).contains("longer than usual"));
        assert!(at(599).contains("refresh") && !at(600).contains("refresh"));
    }
}
