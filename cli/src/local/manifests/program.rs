//! The command line that stands in for a pod.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, PodSpec};
use rouse_api::route::FieldFinding;

use super::variables::{self, Sources, Variable};

/// The default grace period is shorter than Kubernetes' 30 s, because someone is waiting at a terminal.
const DEFAULT_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Program {
    words: Vec<String>,
    variables: Vec<Variable>,
    pub(crate) directory: Option<String>,
    /// Without a readiness probe, a process is ready once its port is open.
    pub(crate) probe: Option<HttpProbe>,
    /// The time that a process gets between SIGTERM and SIGKILL.
    pub(crate) grace: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct HttpProbe {
    pub(crate) path: String,
    pub(crate) period: Duration,
}

impl Program {
    /// Takes the first container that has a command. Variables that cannot be given a value are added to `warnings`.
    pub(super) fn from_pod(
        pod: PodSpec,
        sources: &Sources<'_>,
        warnings: &mut Vec<FieldFinding>,
    ) -> Result<Self, FieldFinding> {
        let has_command =
            |(_, it): &(_, Container)| it.command.as_ref().is_some_and(|words| !words.is_empty());
        let Some((index, container)) = pod.containers.into_iter().enumerate().find(has_command) else {
            let field = "spec.template.spec.containers[0].command";
            return Err(FieldFinding::new(field, "is required, because local mode runs no images"));
        };
        let field = format!("spec.template.spec.containers[{index}]");
        let mut variables = variables::of(&container, &field, sources, warnings);
        variables.retain(|variable| variable.name != "PORT");
        let probe = container.readiness_probe.and_then(|probe| {
            let seconds = probe.period_seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(0);
            Some(HttpProbe {
                path: probe.http_get?.path.unwrap_or_default(),
                period: Duration::from_secs(seconds.max(1)),
            })
        });
        let grace = pod.termination_grace_period_seconds.and_then(|seconds| u32::try_from(seconds).ok());
        Ok(Self {
            words: container.command.into_iter().chain(container.args).flatten().collect(),
            variables,
            directory: container.working_dir,
            probe,
            grace: grace.map_or(DEFAULT_GRACE, |seconds| Duration::from_secs(seconds.into())),
        })
    }

    /// Returns the command line and the variables of a process that is to listen on `port`.
    pub(crate) fn instantiate(&self, port: u16) -> (Vec<String>, Vec<(String, String)>) {
        let mut variables = vec![("PORT".to_owned(), port.to_string())];
        for Variable { name, value, is_literal } in &self.variables {
            let value = if *is_literal { expand(value, &variables) } else { value.clone() };
            variables.push((name.clone(), value));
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
