//! The recorder behind the `metrics` handles.
//!
//! The stock Prometheus recorder queues every histogram sample and never forgets a series. This recorder counts
//! straight into buckets and holds series weakly, so a route's series are dropped with the route.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Instant, SystemTime},
};

use metrics::{
    Counter, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Label, Metadata, SharedString, Unit,
};
use parking_lot::Mutex;

use super::{Kind, Metric};

#[derive(Clone)]
pub struct Registry(Arc<[Family]>);

struct Family {
    metric: Metric,
    series: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    by_labels: BTreeMap<Vec<Label>, Weak<Series>>,
    /// Dead entries are dropped when the map reaches this size, so that they go even if nothing scrapes.
    sweep_at: usize,
    /// After [`Registry::keep_everything`], this list keeps every series alive.
    kept: Option<Vec<Arc<Series>>>,
}

pub(super) struct Series {
    kind: Kind,
    created: Instant,
    /// A count, or the bits of a float: a gauge's value or a histogram's sum.
    value: AtomicU64,
    buckets: Box<[AtomicU64]>,
}

pub(super) struct Sample {
    pub(super) labels: Vec<Label>,
    pub(super) since: SystemTime,
    /// The value of a counter or a gauge, or the sum of a histogram.
    pub(super) value: f64,
    /// The count in each bucket, not cumulative. The last bucket has no upper bound.
    pub(super) buckets: Vec<u64>,
}

impl Registry {
    /// Creates the registry and makes it the process's recorder. Metrics that are not listed are discarded.
    pub fn install(metrics: impl IntoIterator<Item = Metric>) -> Self {
        let registry = Self::new(metrics);
        if metrics::set_global_recorder(registry.clone()).is_err() {
            tracing::error!("a metrics recorder is already installed");
        }
        registry
    }

    pub(super) fn new(metrics: impl IntoIterator<Item = Metric>) -> Self {
        Self(metrics.into_iter().map(|metric| Family { metric, series: Mutex::default() }).collect())
    }

    /// Keeps every series from now on, because a shutdown drops the routes before the last export.
    pub fn keep_everything(&self) {
        for family in self.0.iter() {
            let mut members = family.series.lock();
            members.kept = Some(members.by_labels.values().filter_map(Weak::upgrade).collect());
        }
    }

    pub(super) fn snapshot(&self) -> Vec<(Metric, Vec<Sample>)> {
        let families = self.0.iter().map(|family| {
            // Request threads take this lock to register a series, so the values are read outside it.
            let members = family.series.lock().by_labels.clone();
            let live =
                members.into_iter().filter_map(|(labels, series)| Some(series.upgrade()?.sample(labels)));
            (family.metric, live.collect::<Vec<_>>())
        });
        families.filter(|(_, samples)| !samples.is_empty()).collect()
    }

    fn register(&self, key: &Key) -> Option<Arc<Series>> {
        let family = self.0.iter().find(|family| family.metric.name == key.name())?;
        let mut members = family.series.lock();
        if members.by_labels.len() >= members.sweep_at {
            members.by_labels.retain(|_, series| series.strong_count() > 0);
            members.sweep_at = members.by_labels.len() * 2 + 16;
        }
        let Members { by_labels, kept, .. } = &mut *members;
        let slot = by_labels.entry(key.labels().cloned().collect()).or_default();
        Some(slot.upgrade().unwrap_or_else(|| {
            let series = Arc::new(Series::new(family.metric.kind));
            *slot = Arc::downgrade(&series);
            if let Some(kept) = kept {
                kept.push(series.clone());
            }
            series
        }))
    }
}

impl metrics::Recorder for Registry {
    // Descriptions come from the `Metric` constants.
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        self.register(key).map_or_else(Counter::noop, |series| Counter::from_arc(series))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        self.register(key).map_or_else(Gauge::noop, |series| Gauge::from_arc(series))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        self.register(key).map_or_else(Histogram::noop, |series| Histogram::from_arc(series))
    }
}

impl Series {
    fn new(kind: Kind) -> Self {
        let buckets = if let Kind::Histogram(bounds) = kind { bounds.len() + 1 } else { 0 };
        let buckets = (0..buckets).map(|_| AtomicU64::new(0)).collect();
        Self { kind, created: Instant::now(), value: AtomicU64::new(0), buckets }
    }

    /// Returns the seconds that the clock adds to the stored value, which is zero except for [`Kind::Elapsed`].
    fn clock_offset(&self) -> f64 {
        if self.kind == Kind::Elapsed { self.created.elapsed().as_secs_f64() } else { 0.0 }
    }

    fn sample(&self, labels: Vec<Label>) -> Sample {
        let bits = self.value.load(Relaxed);
        Sample {
            labels,
            since: SystemTime::now() - self.created.elapsed(),
            value: if self.kind == Kind::Counter {
                bits as f64
            } else {
                f64::from_bits(bits) + self.clock_offset()
            },
            buckets: self.buckets.iter().map(|bucket| bucket.load(Relaxed)).collect(),
        }
    }
}

impl metrics::CounterFn for Series {
    fn increment(&self, value: u64) {
        self.value.fetch_add(value, Relaxed);
    }

    fn absolute(&self, value: u64) {
        self.value.fetch_max(value, Relaxed);
    }
}

impl GaugeFn for Series {
    fn increment(&self, value: f64) {
        GaugeFn::increment(&self.value, value);
    }

    fn decrement(&self, value: f64) {
        GaugeFn::decrement(&self.value, value);
    }

    fn set(&self, value: f64) {
        self.value.store((value - self.clock_offset()).to_bits(), Relaxed);
    }
}

impl HistogramFn for Series {
    fn record(&self, value: f64) {
        let Kind::Histogram(bounds) = self.kind else { return };
        self.buckets[bounds.iter().take_while(|&&bound| bound < value).count()].fetch_add(1, Relaxed);
        GaugeFn::increment(&self.value, value);
    }
}
