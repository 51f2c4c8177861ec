//! Writes metrics in Prometheus's text format.

use std::fmt::{self, Display};

use metrics::Label;

use super::{Kind, Metric, registry::Sample};

pub(super) struct Exposition<'a>(pub(super) &'a [(Metric, Vec<Sample>)]);

impl Display for Exposition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (Metric { name, kind, help, .. }, samples) in self.0 {
            writeln!(f, "# HELP {name} {help}\n# TYPE {name} {}", kind.prometheus_type())?;
            for Sample { labels, value, buckets, .. } in samples {
                let pairs: String = labels.iter().map(pair_and_comma).collect();
                let plain = pairs.strip_suffix(',').map_or(String::new(), |pairs| format!("{{{pairs}}}"));
                let Kind::Histogram(bounds) = kind else {
                    writeln!(f, "{name}{plain} {value}")?;
                    continue;
                };
                let mut count = 0;
                for (bound, bucket) in bounds.iter().map(f64::to_string).chain(["+Inf".into()]).zip(buckets) {
                    count += bucket;
                    writeln!(f, r#"{name}_bucket{{{pairs}le="{bound}"}} {count}"#)?;
                }
                writeln!(f, "{name}_sum{plain} {value}\n{name}_count{plain} {count}")?;
            }
        }
        Ok(())
    }
}

fn pair_and_comma(label: &Label) -> String {
    let value = label.value().replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    format!(r#"{}="{value}","#, label.key())
}

#[cfg(test)]
mod tests {
    use super::{super::Registry, *};

    const WAIT: Metric = Metric {
        name: "wait",
        otel_name: None,
        kind: Kind::Histogram(&[0.5, 1.0]),
        labels: &["who"],
        help: "Time.",
    };

    #[test]
    fn a_series_is_exported_with_escaped_labels_until_its_last_handle_goes() {
        let registry = Registry::new([WAIT]);
        let handle = || metrics::with_local_recorder(&registry, || WAIT.histogram(&["a\"\n\\"]));
        let first = handle();
        let second = handle();
        first.record(0.5);
        second.record(2.0);
        drop(first);
        let expected = r#"# HELP wait Time.
# TYPE wait histogram
wait_bucket{who="a\"\n\\",le="0.5"} 1
wait_bucket{who="a\"\n\\",le="1"} 1
wait_bucket{who="a\"\n\\",le="+Inf"} 2
wait_sum{who="a\"\n\\"} 2.5
wait_count{who="a\"\n\\"} 2
"#;
        assert_eq!(Exposition(&registry.snapshot()).to_string(), expected);
        drop(second);
        assert_eq!(Exposition(&registry.snapshot()).to_string(), "");
    }
}
