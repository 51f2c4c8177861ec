//! The command line that stands in for a pod.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, PodSpec};
use rouse_api::route::FieldFinding;

/// The default grace period is shorter than Kubernetes' 30 s, because someone is waiting at a terminal.
const DEFAULT_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Program {
    words: Vec<String>,
    variables: Vec<(String, String)>,
    pub(crate) directory: Option<String>,
    /// The path of an HTTP readiness probe. Without one, a process is ready once its port is open.
    pub(crate) probe_path: Option<String>,
    /// The time that a process gets between SIGTERM and SIGKILL.
    pub(crate) grace: Duration,
}

impl Program {
    /// Takes the first container that has a command.
    pub(super) fn from_pod(pod: PodSpec) -> Result<Self, FieldFinding> {
        let has_command = |it: &Container| it.command.as_ref().is_some_and(|words| !words.is_empty());
        let Some(container) = pod.containers.into_iter().find(has_command) else {
            let field = "spec.template.spec.containers[0].command";
            return Err(FieldFinding::new(field, "is required, because local mode runs no images"));
        };
        let probe = container.readiness_probe.and_then(|probe| probe.http_get);
        let variables =
            container.env.into_iter().flatten().filter_map(|variable| Some((variable.name, variable.value?)));
        let grace = pod.termination_grace_period_seconds.and_then(|seconds| u32::try_from(seconds).ok());
        Ok(Self {
            words: container.command.into_iter().chain(container.args).flatten().collect(),
            variables: variables.filter(|(name, _)| name != "PORT").collect(),
            directory: container.working_dir,
            probe_path: probe.map(|get| get.path.unwrap_or_default()),
            grace: grace.map_or(DEFAULT_GRACE, |seconds| Duration::from_secs(seconds.into())),
        })
    }

    /// Returns the command line and the variables of a process that is to listen on `port`.
    pub(crate) fn instantiate(&self, port: u16) -> (Vec<String>, Vec<(String, String)>) {
        let mut variables = vec![("PORT".to_owned(), port.to_string())];
        for (name, value) in &self.variables {
            variables.push((name.clone(), expand(value, &variables)));
        }
        (self.words.iter().map(|word| expand(word, &variables)).collect(), variables)
    }
}

/// Replaces `$(NAME)` as a kubelet does: `$$` is a dollar sign, and unknown names stay as they are.
fn expand(text: &str, variables: &[(String, String)]) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        let reference = after.strip_prefix('(').and_then(|inside| inside.split_once(')'));
        let known = reference
            .and_then(|(name, tail)| Some((&*variables.iter().rfind(|(known, _)| known == name)?.1, tail)));
        let (replacement, tail) = known.unwrap_or(("$", after.strip_prefix('$').unwrap_or(after)));
        expanded.extend([before, replacement]);
        rest = tail;
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    #[test]
    fn references_expand_as_they_do_in_a_pod() {
        let expanded =
            super::expand("$(PORT) $$(PORT) $(OTHER) $PORT $$ $(", &[("PORT".into(), "80".into())]);
        assert_eq!(expanded, "80 $(PORT) $(OTHER) $PORT $ $(");
    }
}
