use rouse_api::ObjectKey;

use super::{Manifests, Scaling};
use crate::input::{EXAMPLE, Problem, Problems, Source};

const ROUTE: &str = "\
apiVersion: http.keda.sh/v1beta1
kind: InterceptorRoute
metadata: {name: web}
spec:
  target: {service: web, port: 80}
  rules:
    - hosts: [a.test]
    - hosts: [b.test]
  scalingMetric:
    concurrency: {targetValue: 5}
";

const APP: &str = "\
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - {name: web, command: [serve]}
";

fn load(texts: &[&str]) -> Result<Manifests, Problems> {
    let source =
        |(index, text): (usize, &&str)| Source { name: format!("{index}.yaml"), text: Ok((*text).into()) };
    super::load(&texts.iter().enumerate().map(source).collect::<Vec<_>>())
}

fn problems(texts: &[&str]) -> Vec<String> {
    load(texts).err().expect("the manifests were accepted").0.iter().map(Problem::to_string).collect()
}

fn scaling(texts: &[&str]) -> Scaling {
    load(texts).unwrap().workloads.remove(&ObjectKey::new("default", "web")).unwrap().scaling
}

#[test]
fn the_example_loads_without_warnings() {
    let manifests = load(&[EXAMPLE]).unwrap();
    assert_eq!((manifests.routes.len(), manifests.workloads.len(), manifests.warnings), (1, 1, vec![]));
}

#[test]
fn each_problem_names_its_file_line_and_field() {
    let misspelt = format!(
        "# A comment.\n---\n{}",
        ROUTE.replace("hosts: [b", "hots: [b").replace("port: 80", "port: 0")
    );
    assert_eq!(
        problems(&[&APP.replace("replicas: 2", "replicas: two"), &misspelt]),
        [
            "0.yaml:10: spec.replicas: invalid type: string \"two\", expected i32",
            "1.yaml:10: spec.rules[1].hots: is not a field of InterceptorRoute; did you mean hosts?",
            "1.yaml:7: spec.target.port: 0 is not between 1 and 65535",
        ]
    );
}

#[test]
fn bad_syntax_a_wrong_version_and_a_duplicate_are_refused() {
    assert!(problems(&["a: 1\nb: 2\n  c: 3\n"])[0].starts_with("0.yaml:3: "));
    assert!(
        problems(&[&ROUTE.replace("v1beta1", "v1alpha1")])[0].starts_with("0.yaml:1: apiVersion: must be")
    );
    assert_eq!(
        problems(&[ROUTE, ROUTE]),
        ["1.yaml:3: metadata.name: InterceptorRoute default/web is also defined at 0.yaml:3"]
    );
}

#[test]
fn a_routed_workload_needs_a_command() {
    let image_only = APP.replace("command: [serve]", "image: web");
    assert!(
        problems(&[&image_only, ROUTE])[0]
            .starts_with("0.yaml:15: spec.template.spec.containers[0].command: ")
    );
    assert_eq!(load(&[&image_only]).unwrap().warnings.len(), 1);
}

#[test]
fn a_route_that_leads_nowhere_is_served_with_a_warning() {
    assert_eq!(
        Vec::from_iter(load(&[ROUTE]).unwrap().warnings.iter().map(Problem::to_string)),
        ["0.yaml:5: spec.target.service: Service default/web is not in the manifests"]
    );
    let with_fallback =
        ROUTE.replacen("spec:\n", "spec:\n  coldStart: {fallback: {service: {name: spar, port: 80}}}\n", 1);
    let warnings = load(&[&with_fallback]).unwrap().warnings;
    let expected = "0.yaml:5: spec.coldStart.fallback: Service default/spar is not in the manifests";
    assert!(warnings.iter().any(|warning| warning.to_string() == expected), "{}", warnings[1]);
}

#[test]
fn lists_anchors_empty_documents_and_other_kinds_are_fine() {
    let item = ROUTE.replace("{name: web}", "{name: &name web}").replace("service: web", "service: *name");
    let list = format!(
        "---\n---\napiVersion: v1\nkind: List\nitems:\n- {{apiVersion: v1, kind: Secret}}\n- {}",
        item.replace('\n', "\n  ")
    );
    let manifests = load(&[&list.replace('\n', "\r\n"), APP]).unwrap();
    assert_eq!(manifests.routes, load(&[ROUTE]).unwrap().routes);
}

#[test]
fn a_workload_scales_by_its_scaled_object_else_by_its_routes_else_not_at_all() {
    let scaled_object = "{apiVersion: keda.sh/v1alpha1, kind: ScaledObject, metadata: {name: s}, spec: {
        scaleTargetRef: {name: web}, maxReplicaCount: 3,
        triggers: [{type: cron}, {type: external-push, metadata: {interceptorRoute: web}}]}}";
    let bounds = |scaling| match scaling {
        Scaling::OnDemand(spec) => Ok((spec.max_replica_count, spec.triggers.len())),
        Scaling::Fixed(replicas) => Err(replicas),
    };
    assert_eq!(bounds(scaling(&[APP, ROUTE, scaled_object])), Ok((Some(3), 1)));
    assert_eq!(bounds(scaling(&[APP, ROUTE])), Ok((Some(10), 1)));
    assert_eq!(bounds(scaling(&[APP])), Err(2));
}

#[test]
fn bounds_that_keda_would_refuse_are_errors_and_a_misnamed_workload_a_warning() {
    let edited = |from, to| EXAMPLE.replacen(from, to, 1);
    assert!(
        problems(&[&edited("min: 0", "min: 9")])[0].ends_with("spec.replicas.max: must be at least 9, not 4")
    );
    assert!(problems(&[&edited("Period: 5", "Period: -5")])[0].contains("spec.scaledownPeriod: must be"));
    assert!(
        load(&[&edited("    name: hello", "    name: helo")]).unwrap().warnings[0]
            .to_string()
            .contains("\"helo\" is not")
    );
    assert!(problems(&[&format!("{ROUTE}{ROUTE}")])[0].contains("is a `---` missing?"));
}

#[test]
fn variables_come_from_config_maps_and_secrets_and_one_that_is_lost_gets_a_warning() {
    let sources =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {MODE: $(PORT), LEVEL: info}}
---
{apiVersion: v1, kind: Secret, metadata: {name: keys}, data: {token: c2VjcmV0}}";
    let container = "command: [serve], envs: [],
           envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: absent}}, {secretRef: {name: spare, optional: true}}],
           env: [{name: LEVEL, value: $(LEVEL)+}, {name: TOKEN, valueFrom: {secretKeyRef: {name: keys, key: token}}},
                 {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]";
    let manifests = load(&[&APP.replace("command: [serve]", container), ROUTE, sources]).unwrap();
    let (_, variables) = manifests.workloads.values().next().unwrap().program.instantiate(80);
    assert_eq!(
        Vec::from_iter(variables.iter().map(|(name, value)| format!("{name}={value}"))),
        ["PORT=80", "LEVEL=info", "MODE=$(PORT)", "LEVEL=info+", "TOKEN=secret"]
    );
    let warnings = Vec::from_iter(manifests.warnings.iter().map(Problem::to_string));
    let expected = [
        "0.yaml:15: spec.template.spec.containers[0].envs: is not a known field, and is ignored; did you mean env?",
        "0.yaml:16: spec.template.spec.containers[0].envFrom[1]: Secret absent is not in the manifests, so its variables are not set",
        "0.yaml:18: spec.template.spec.containers[0].env[2]: local mode has no pod to take this from, so POD is not set",
    ];
    assert_eq!(warnings, expected);
}
