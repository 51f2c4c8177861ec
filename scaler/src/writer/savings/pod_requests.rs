//! Works out what one pod requests, as the scheduler does.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::ResourceRequirements, apimachinery::pkg::api::resource::Quantity};
use rouse_api::quantity::thousandths;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct PodRequests {
    pub(super) millicores: u64,
    pub(super) mebibytes: u64,
    pub(super) gpus: u64,
}

/// Decodes a pod's spec without the rest of its containers, which is most of its size.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodSpec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: ResourceRequirements,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: ResourceRequirements,
    restart_policy: Option<String>,
}

impl PodSpec {
    pub(super) fn requests(&self) -> PodRequests {
        let is_gpu =
            |name: &str| name.ends_with("/gpu") || ["gpu.intel.com/i915", "gpu.intel.com/xe"].contains(&name);
        PodRequests {
            millicores: self.total(|name| name == "cpu"),
            mebibytes: self.total(|name| name == "memory") / (1_000 << 20),
            gpus: self.total(is_gpu) / 1_000,
        }
    }

    /// Returns thousandths of the resources whose names pass `is_wanted`.
    fn total(&self, is_wanted: impl Fn(&str) -> bool) -> u64 {
        let sum = |amounts: &Option<BTreeMap<String, Quantity>>| {
            let wanted = amounts.iter().flatten().filter(|(name, _)| is_wanted(name));
            wanted
                .filter_map(|(_, amount)| thousandths(&amount.0)?.try_into().ok())
                .reduce(u64::saturating_add)
        };
        // A container that has only a limit requests that much, which is how GPUs are usually asked for.
        let of = |container: &Container| {
            sum(&container.resources.requests).or(sum(&container.resources.limits)).unwrap_or(0)
        };
        let mut sidecars = 0u64;
        let mut peak_at_start = 0;
        for container in &self.init_containers {
            let with_sidecars = sidecars.saturating_add(of(container));
            peak_at_start = peak_at_start.max(with_sidecars);
            if container.restart_policy.as_deref() == Some("Always") {
                sidecars = with_sidecars;
            }
        }
        let running = self.containers.iter().map(of).fold(sidecars, u64::saturating_add);
        sum(&self.resources.requests).unwrap_or(running.max(peak_at_start))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn containers_and_sidecars_add_up_and_an_init_container_counts_only_if_it_asks_for_more() {
        let requests = |cpu: &str, memory: &str| json!({"requests": {"cpu": cpu, "memory": memory}});
        let mut pod = json!({
            "initContainers": [
                {"restartPolicy": "Always", "resources": requests("100m", "64Mi")},
                {"resources": requests("2", "16Mi")},
            ],
            "containers": [
                {"resources": requests("0.5", "1Gi")},
                {"resources": {"requests": {"cpu": "250m"}, "limits": {"cpu": "4", "memory": "128Mi", "nvidia.com/gpu": "2"}}},
                {"resources": {"limits": {"gpu.intel.com/memory.max": "4G"}}},
            ],
        });
        let of = |pod: &serde_json::Value| PodSpec::deserialize(pod).unwrap().requests();
        assert_eq!(of(&pod), PodRequests { millicores: 2_100, mebibytes: 1_216, gpus: 2 });
        pod["resources"] = json!({"requests": {"cpu": "3"}});
        assert_eq!(of(&pod), PodRequests { millicores: 3_000, mebibytes: 1_216, gpus: 2 });
    }
}
