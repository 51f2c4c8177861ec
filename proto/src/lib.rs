//! The wire formats between KEDA, the scaler and the interceptors.

/// KEDA's external scaler protocol.
pub mod external_scaler {
    use futures::{Stream, StreamExt, stream::BoxStream};
    use tokio_util::sync::CancellationToken;
    use tonic::{Response, Status};

    tonic::include_proto!("externalscaler");

    /// The scaler serves this descriptor for gRPC reflection.
    pub const DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/externalscaler.descriptor"));

    pub type Reply<T> = Result<Response<T>, Status>;
    pub type Items<T> = BoxStream<'static, Result<T, Status>>;

    /// Ends a stream with OK on `shutdown`, because KEDA reconnects promptly only after OK.
    pub fn until_shutdown<T>(
        items: impl Stream<Item = Result<T, Status>> + Send + 'static,
        shutdown: &CancellationToken,
    ) -> Reply<Items<T>> {
        Ok(Response::new(items.take_until(shutdown.clone().cancelled_owned()).boxed()))
    }

    impl MetricSpec {
        /// Fills both fields, because KEDA reads the float from version 2.17 on, and the integer before that.
        pub fn new(metric_name: String, target: f64) -> Self {
            Self { metric_name, target_size: target.ceil() as i64, target_size_float: target }
        }
    }

    impl From<MetricSpec> for GetMetricSpecResponse {
        fn from(spec: MetricSpec) -> Self {
            Self { metric_specs: vec![spec] }
        }
    }

    impl MetricValue {
        pub fn new(metric_name: String, value: f64) -> Self {
            Self { metric_name, metric_value: value.ceil() as i64, metric_value_float: value }
        }
    }
}

/// The stream from an interceptor to a scaler.
pub mod demand {
    use std::time::Duration;

    tonic::include_proto!("rouse.demand.v1");

    /// A healthy stream is never silent for longer than this.
    pub const HEARTBEAT: Duration = Duration::from_secs(1);
}

/// The admin port's `/queue`, which the KEDA HTTP add-on's scaler and interceptor also speak.
pub mod queue {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Serialize};

    /// This header carries `Report::instance`, so that a scaler can match a poll with the same interceptor's stream.
    pub const INSTANCE_HEADER: &str = "x-rouse-instance";

    /// Each route's count, keyed by `namespace/name`.
    pub type Counts = BTreeMap<String, Count>;

    #[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
    #[serde(rename_all = "PascalCase", default)]
    pub struct Count {
        pub concurrency: i64,
        /// The route's total of requests, which the add-on has sent since 0.14.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub request_count: Option<i64>,
        /// Requests per second over the route's window. Add-ons before 0.14 send and read this in place of a total.
        #[serde(rename = "RPS")]
        pub rate: f64,
    }
}
