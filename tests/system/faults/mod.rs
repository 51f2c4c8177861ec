//! Things break under steady load, and every request is counted.

mod apps;
mod control_plane;
mod crowds;
mod interceptors;
mod keda;
mod overload;

use crate::support::*;

/// Returns the pods of one of a release's components.
async fn pods_of(release: &Release, component: &str) -> Result<Vec<Value>> {
    release
        .admin
        .items("api/v1", &format!("pods?labelSelector=app.kubernetes.io/component%3D{component}"))
        .await
}

fn traffic_port(interceptor: &Value) -> Result<std::net::SocketAddr> {
    Ok(format!("{}:8080", string(&interceptor["status"]["podIP"])).parse()?)
}
