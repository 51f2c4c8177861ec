//! The page that a browser gets while a workload starts.
//!
//! It reloads after a second, and the browser goes on showing it while that request is held, so
//! the app appears as soon as it is ready. A cookie says when the visitor began to wait, so that each gets a full
//! wait whichever interceptor answers.

use std::time::{Duration, SystemTime};

use http::{HeaderName, HeaderValue, Method, StatusCode, header};
use rouse_api::route::WaitingPage;
use rouse_message::{Request, Response};
use rouse_platform::html::escape;

use super::{Payload, error::retry_after};
use crate::gate::demand::StartProgress;

const STYLE: &str = include_str!("waiting_page.css");
/// A refresh by itself does not reload an address that has a fragment. A browser that refuses the cookie is new on
/// each reload, so it stops once the wake itself is overdue.
const SCRIPT: &str = r#"(!document.currentScript.dataset.overdue||document.cookie.includes("rouse-waiting="))&&setTimeout(()=>location.reload(),1000)"#;
/// The hash in this policy is that of `SCRIPT`, and must change with it.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; \
                      script-src 'sha256-eB3CKRakZ5sKZoQg42bEnbdBogRyzPUHUtoxtyXVdfE='";
/// Java's HttpURLConnection sends this `Accept` unless it is told otherwise.
const JAVA_ACCEPT: &str = "text/html, image/gif, image/jpeg";
/// A forgotten tab must not keep waking an app that cannot start, even on a route without a readiness timeout.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const COOKIE: &str = "rouse-waiting";
/// The cookie outlasts the wait by this much, because a tab in the background may reload only once a minute.
const COOKIE_MARGIN: Duration = Duration::from_secs(120);
/// Without an estimate, a start is called slow after this long.
const SLOW: Duration = Duration::from_secs(60);

/// Returns whether a person is opening a page, and reloading it would repeat nothing.
pub(super) fn is_wanted(request: &Request) -> bool {
    let headers = &request.headers;
    // Browsers leave `Sec-Fetch-Mode` out over plain HTTP.
    let navigates = match headers.text(&HeaderName::from_static("sec-fetch-mode")) {
        Some(mode) => mode == "navigate",
        None => headers
            .text(&header::ACCEPT)
            .is_some_and(|types| types.contains("text/html") && !types.starts_with(JAVA_ACCEPT)),
    };
    navigates && request.method == Method::GET
}

/// `held` is how long this request has waited, and `timeout` is the route's readiness timeout.
pub(super) fn respond(
    page: &WaitingPage,
    request: &Request,
    held: Duration,
    timeout: Option<Duration>,
    progress: StartProgress,
) -> Response<Payload> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let began = waiting_since(request);
    // A cookie that is older than the wake is left over from an earlier one.
    let waited = began.map_or(held, |since| now.saturating_sub(since).min(progress.elapsed).max(held));
    let limit = timeout.unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT);
    let (html, max_age) = if waited < limit {
        let is_overdue = progress.elapsed >= limit && began.is_none();
        (waiting(page, &own_url(request), progress, is_overdue), page.after.saturating_add(COOKIE_MARGIN))
    } else {
        (given_up(&own_url(request)), Duration::ZERO)
    };
    let mut response = Payload::response(StatusCode::SERVICE_UNAVAILABLE, html);
    let fixed = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8"),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // The app would otherwise take itself for the site that sent its visitor.
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    let headers = &mut response.headers;
    for (name, value) in fixed {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers.insert(header::RETRY_AFTER, retry_after(progress));
    let since = now.saturating_sub(waited).as_millis();
    let cookie = format!("{COOKIE}={since}; Max-Age={}; Path=/; SameSite=Lax", max_age.as_secs());
    if let Ok(cookie) = cookie.try_into() {
        headers.insert(header::SET_COOKIE, cookie);
    }
    response
}

fn waiting_since(request: &Request) -> Option<Duration> {
    let name = header::COOKIE;
    let mut pairs = request.headers.get_all(&name).flat_map(|line| line.split(|byte| *byte == b';'));
    let value =
        pairs.find_map(|pair| pair.trim_ascii().strip_prefix(COOKIE.as_bytes())?.strip_prefix(b"="))?;
    str::from_utf8(value).ok()?.parse().ok().map(Duration::from_millis)
}

/// Returns the page's address as HTML. An empty address would not reload a page that has a fragment, and a path that
/// starts with `//` would leave the site.
fn own_url(request: &Request) -> String {
    format!("/.{}", escape(request.target.path_and_query()))
}

fn waiting(page: &WaitingPage, url: &str, progress: StartProgress, is_overdue: bool) -> String {
    let StartProgress { elapsed, typical } = progress;
    let mut bar = r#"<div class="bar unknown"><div></div></div>"#.to_owned();
    let estimate = match typical {
        Some(typical) if elapsed > typical.mul_f32(1.5) + Duration::from_secs(2) => {
            "This is taking longer than usual."
        }
        Some(typical) => {
            let duration = format!("animation-duration:{}ms", typical.as_millis());
            let delay = format!("animation-delay:-{}ms", elapsed.as_millis());
            bar = format!(r#"<div class="bar"><div style="{duration};{delay}"></div></div>"#);
            &format!("This usually takes {}.", roughly(typical))
        }
        None if elapsed >= SLOW => "This is taking a while.",
        None => "This may take a moment.",
    };
    let (overdue, refresh) = if is_overdue {
        (r#" data-overdue="true""#, String::new())
    } else {
        ("", format!(r#"<noscript><meta http-equiv="refresh" content="1; url={url}"></noscript>"#))
    };
    let reload = format!("<script{overdue}>{SCRIPT}</script>\n{refresh}");
    let title = page.title.as_deref().filter(|title| !title.trim().is_empty()).unwrap_or("Waking up");
    let message =
        page.message.as_deref().unwrap_or("This site was asleep. It will open here as soon as it is ready.");
    document(&reload, title, message, &format!("{bar}\n<small role=\"status\">{estimate}</small>"))
}

fn given_up(url: &str) -> String {
    let link = format!(r#"<a href="{url}">Try again</a>"#);
    document("", "This site did not start", "It was asleep, and did not wake up in time.", &link)
}

/// `title` and `message` are text, and the others are HTML.
fn document(head: &str, title: &str, message: &str, footer: &str) -> String {
    let title = escape(title);
    let message = escape(message);
    // The icon keeps the browser from asking for one, which would be held.
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
{head}
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{STYLE}</style>
<main>
<div class="dawn"><div></div></div>
<h1 dir="auto">{title}</h1>
<p dir="auto">{message}</p>
{footer}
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
    fn the_page_turns_from_an_estimate_to_an_apology() {
        let page = WaitingPage { after: Duration::ZERO, title: None, message: None };
        let at = |seconds, typical: Option<u64>| {
            let progress = StartProgress {
                elapsed: Duration::from_secs(seconds),
                typical: typical.map(Duration::from_secs),
            };
            waiting(&page, "/", progress, false)
        };
        assert!(
            at(60, Some(43)).contains("about 45 seconds") && at(70, Some(43)).contains("longer than usual")
        );
        assert!(at(5, None).contains("a moment") && at(60, None).contains("a while"));
    }
}
