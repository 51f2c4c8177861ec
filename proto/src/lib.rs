//! The wire formats between KEDA, the scaler and the interceptors.

/// KEDA's external scaler protocol.
pub mod external_scaler {
    tonic::include_proto!("externalscaler");

    /// For gRPC reflection.
    pub const DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/externalscaler.descriptor"));
}

/// The stream from an interceptor to a scaler.
pub mod demand {
    use std::time::Duration;

    tonic::include_proto!("rouse.demand.v1");

    /// The longest that a healthy stream stays silent.
    pub const HEARTBEAT: Duration = Duration::from_secs(1);
}

/// The admin port's `/queue`, which the KEDA HTTP add-on's scaler and interceptor also speak.
pub mod queue {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Serialize};

    /// Carries `Report::instance`, so that a scaler can tell that a poll and a stream are one source.
    pub const INSTANCE_HEADER: &str = "x-rouse-instance";

    /// Keyed by `namespace/name`.
    pub type Counts = BTreeMap<String, Count>;

    #[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
    #[serde(rename_all = "PascalCase", default)]
    pub struct Count {
        pub concurrency: i64,
        /// The add-on has sent this since 0.14.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub request_count: Option<i64>,
        /// Requests a second over the route's window, which is all that older add-ons send and read.
        #[serde(rename = "RPS")]
        pub rate: f64,
    }
}
