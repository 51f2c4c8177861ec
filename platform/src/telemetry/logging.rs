//! Log output, configured by the flags that the add-on's charts pass.

use std::{fmt, io::IsTerminal};

use k8s_openapi::jiff::Timestamp;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    Layer,
    filter::Targets,
    fmt::{format::Writer, time::FormatTime},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use crate::settings::{Settings, Value};

/// Debug lines with this target show only above log level 1. It replaces the trace level, which release builds lack.
pub const DETAIL: &str = "detail";

#[derive(Clone, Copy, Debug)]
pub struct Config {
    level: LevelFilter,
    encoder: Encoder,
    time: TimeFormat,
}

impl Config {
    /// This logs only warnings and errors, for commands that have output of their own.
    pub const QUIET: Self =
        Self { level: LevelFilter::WARN, encoder: Encoder::Console, time: TimeFormat::Millis };

    pub fn read(settings: &mut Settings, development_default: &'static str) -> Self {
        settings
            .flag("zap-stacktrace-level", "Ignored: errors carry their causes, not stack traces.")
            .ignored();
        let help = "Makes console output at debug level the default. Otherwise it is JSON at info level.";
        let (level, encoder) = if settings.flag("zap-devel", help).or(development_default) {
            (LevelFilter::DEBUG, Encoder::Console)
        } else {
            (LevelFilter::INFO, Encoder::Json)
        };
        let help = "`debug`, `info`, `warn`, `error`, or a number: 1 is debug, and higher says more.";
        let level = settings.flag("zap-log-level", help).optional().unwrap_or(level);
        let encoder = settings.flag("zap-encoder", "`console` or `json`.").optional().unwrap_or(encoder);
        let help = "`rfc3339`, `rfc3339nano`, `iso8601`, `epoch`, `millis` or `nanos`.";
        Self { level, encoder, time: settings.flag("zap-time-encoding", help).or("rfc3339") }
    }

    /// Sends logs to standard error from now on.
    pub fn install(self) {
        let detail = (self.level == LevelFilter::TRACE).then_some((DETAIL, LevelFilter::DEBUG));
        // These crates warn of what a peer sends, so any client could fill the log and keep a worker writing it.
        let of_peers = if detail.is_some() { LevelFilter::WARN } else { self.level.min(LevelFilter::ERROR) };
        let filter = Targets::new()
            .with_target("rouse", self.level)
            .with_targets(detail)
            .with_targets([("rustls::", of_peers), ("h2::", of_peers)])
            .with_default(self.level.min(LevelFilter::WARN));
        let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_timer(self.time);
        let layer = match self.encoder {
            Encoder::Console => layer.with_target(false).with_ansi(std::io::stderr().is_terminal()).boxed(),
            Encoder::Json => {
                layer.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
            }
        };
        tracing_subscriber::registry().with(layer).with(filter).init();
    }
}

impl Value for LevelFilter {
    fn parse(text: &str) -> Result<Self, String> {
        let names = [
            ("debug", Self::DEBUG),
            ("info", Self::INFO),
            ("warn", Self::WARN),
            ("error", Self::ERROR),
            ("panic", Self::OFF),
        ];
        match text.parse::<u8>() {
            Ok(0) => Ok(Self::INFO),
            Ok(1) => Ok(Self::DEBUG),
            Ok(_) => Ok(Self::TRACE),
            Err(_) => Self::choose(text, &names),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Encoder {
    Console,
    Json,
}

impl Value for Encoder {
    fn parse(text: &str) -> Result<Self, String> {
        Self::choose(text, &[("console", Self::Console), ("json", Self::Json)])
    }
}

#[derive(Clone, Copy, Debug, Default)]
enum TimeFormat {
    #[default]
    Seconds,
    Millis,
    Nanos,
    EpochSeconds,
    EpochMillis,
    EpochNanos,
}

impl Value for TimeFormat {
    fn parse(text: &str) -> Result<Self, String> {
        let names = [
            ("rfc3339", Self::Seconds),
            ("iso8601", Self::Millis),
            ("rfc3339nano", Self::Nanos),
            ("epoch", Self::EpochSeconds),
            ("millis", Self::EpochMillis),
            ("nanos", Self::EpochNanos),
            ("nano", Self::EpochNanos),
        ];
        Self::choose(text, &names)
    }
}

impl FormatTime for TimeFormat {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        let now = Timestamp::now();
        match self {
            Self::Seconds => write!(out, "{now:.0}"),
            Self::Millis => write!(out, "{now:.3}"),
            Self::Nanos => write!(out, "{now:.9}"),
            Self::EpochSeconds => write!(out, "{}.{:06}", now.as_second(), now.subsec_microsecond()),
            Self::EpochMillis => write!(out, "{}", now.as_millisecond()),
            Self::EpochNanos => write!(out, "{}", now.as_nanosecond()),
        }
    }
}
