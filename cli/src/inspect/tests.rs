use rouse_api::ObjectKey;
use rouse_diagnosis::{
    chain::{self, RouteFacts, State},
    overview::Traffic,
};
use rouse_testkit::fuzz;

use super::{check, explain::Request, gather};
use crate::input::{self, Source};

const APP: &str = "\
apiVersion: http.keda.sh/v1beta1
kind: InterceptorRoute
metadata: {name: web}
spec:
  target: {service: web, port: 80}
  rules:
    - hosts: [shop.test]
  scalingMetric:
    concurrency: {targetValue: 5}
  workload: {name: web, maxReplicas: 3}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec: {template: {metadata: {labels: {app: web}}}}
";

fn sources(text: &str) -> [Source; 1] {
    [Source { name: "a".into(), text: Ok(text.into()) }]
}

fn checked(text: &str) -> String {
    check::run(&sources(text), "default").to_string()
}

fn explained(text: &str, url: &str) -> String {
    let request = Request {
        url: url.parse().unwrap(),
        headers: Default::default(),
        model: None,
        method: Default::default(),
    };
    request.in_files(&input::read(&sources(text), "default", &mut Vec::new()), "default").to_string()
}

fn with(api_version: &str, kind: &str, name: &str, rest: &str) -> String {
    format!("{APP}---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}}}, {rest}}}\n")
}

fn other_route(name: &str, rule: &str) -> String {
    let spec = format!(
        "target: {{service: web, port: 80}}, scalingMetric: {{concurrency: {{targetValue: 1}}}}, rules: [{rule}]"
    );
    format!(
        "---\n{{apiVersion: http.keda.sh/v1beta1, kind: InterceptorRoute, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n"
    )
}

#[test]
fn one_slip_gives_one_line_with_its_place_and_its_fix() {
    assert_eq!(checked(APP), "3 objects: 0 errors, 0 warnings\n");
    for (good, bad, expected) in [
        (
            "hosts:",
            "hots:",
            "error: a:7: spec.rules[0].hots: is not a field of InterceptorRoute; did you mean hosts?",
        ),
        (
            "  target:",
            "  traget:",
            "error: a:5: spec.traget: is not a field of InterceptorRoute; did you mean target?",
        ),
        (", maxReplicas: 3}", "}\n  maxReplicas: 3", "did you mean spec.workload.maxReplicas?"),
        ("{name: web}", "{name: web, lables: {}}", "did you mean labels?"),
        ("{name: web}", "{name: Web}", "error: a:3: metadata.name: \"Web\" must be lower-case"),
        ("port: 80}\n", "port: '80'}\n", "error: a:5: spec.target.port: must be a whole number"),
        (
            "port: 80}\n",
            "port: 80, portName: http}\n",
            "error: a:5: spec.target: set either 'port' or 'portName'",
        ),
        ("maxReplicas: 3", "minReplicas: 101", "error: a:10: spec.workload: 'minReplicas' must not exceed"),
        ("  rules:", "  timeouts: {request: 1d}\n  rules:", "error: a:6: spec.timeouts.request: "),
        (
            "{name: web}",
            "{name: web, labels: {app: my app}}",
            "error: a:3: metadata.labels.app: \"my app\" must be at most 63",
        ),
        ("http.keda.sh", "http.kdea.sh", "error: a:1: apiVersion: must be http.keda.sh/v1beta1"),
        (
            "{name: web}",
            &format!("{{name: {}}}", "a".repeat(64)),
            "error: a:3: metadata.name: is too long for KEDA",
        ),
        ("port: 80}\n", "port: 80, max_depth: 1, max_depth: 2}\n", "duplicate"),
        ("apiVersion: http", "apiVersion:\u{a0}http", "error: a:1: has a no-break space (U+00A0)"),
        ("  rules:", "\u{a0}\u{a0}rules:", "error: a:6: has a no-break space"),
        ("- hosts:", "-\u{a0}hosts:", "error: a:7: has a no-break space"),
        ("  rules:", "  rules:\u{200b}", "error: a:6: has an invisible character (U+200B)"),
        ("service: web", "service: WEB", "error: a:5: spec.target.service: no Service can have this name"),
        ("service: web", "service: web.", "error: a:5: spec.target.service: no Service can have this name"),
        (
            "  rules:",
            "  awake: Mon-Fri 9-5 UTC\n  rules:",
            r#"error: a:6: spec.awake: "9-5" is not a range of times"#,
        ),
        (
            "{name: web}",
            "{name: web, annotations: {http.keda.sh/awake-until: 2h}}",
            r#"error: a:3: metadata.annotations.http.keda.sh/awake-until: "2h" is not a time; write one like"#,
        ),
        ("  rules:", "  doNotWake: [{}]\n  rules:", "warning: a:6: spec.doNotWake[0]: has no paths"),
        ("InterceptorRoute", "InterceptorRoutes", "did you mean InterceptorRoute?"),
        ("v1beta1", "v1", "error: a:1: apiVersion: must be http.keda.sh/v1beta1"),
        (
            "port: 80}\n",
            "port: 81}\n",
            "error: a:5: spec.target.service: Service default/web has no TCP port 81. Name one of: 80.",
        ),
        (
            "service: web",
            "service: wbe",
            "warning: a:5: spec.target.service: Service default/wbe is not in the files; did you mean web?",
        ),
        (
            "{name: web, max",
            "{name: api, max",
            "warning: a:10: spec.workload.name: Deployment default/api is not in the files",
        ),
        (
            "selector: {app: web}",
            "selector: {app: api}",
            "error: a:5: spec.target.service: Service web selects app: \"api\"",
        ),
        (
            "  workload: {name: web, maxReplicas: 3}\n",
            "",
            "warning: a:3: metadata.name: no ScaledObject scales on this route",
        ),
        (
            "  rules:\n    - hosts: [shop.test]\n",
            "",
            "error: a:4: spec: The route has no rules, so it matches no request. Add",
        ),
        (
            "{app: web}}}}",
            "{app: web}}, spec: {containers: [{ports: [{containerPort: 8080}]}]}}}",
            "warning: a:5: spec.target.service: Service web has targetPort 80, but the pods of web declare only 8080",
        ),
        (
            "  rules:",
            "  ingressService: {name: web}\n  rules:",
            "error: a:6: spec.ingressService: Service web is another Service already",
        ),
        (
            "  rules:",
            "  wakeWith: [api]\n  rules:",
            "warning: a:6: spec.wakeWith: InterceptorRoute default/api is not",
        ),
    ] {
        let report = checked(&APP.replacen(good, bad, 1));
        assert!(report.lines().count() == 2 && report.contains(expected), "{bad}: {report}");
    }
}

#[test]
fn objects_that_contradict_each_other_are_errors() {
    let scaled = |name, metadata: &str| {
        let spec = format!(
            "spec: {{scaleTargetRef: {{name: web}}, triggers: [{{type: keda-http, metadata: {{{metadata}}}}}]}}"
        );
        with("keda.sh/v1alpha1", "ScaledObject", name, &spec)
    };
    let hpa = with(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        "old",
        "spec: {maxReplicas: 2, scaleTargetRef: {kind: Deployment, name: web}}",
    );
    let page = with("v1", "ConfigMap", "page", "data: {}").replacen(
        "  rules:",
        "  coldStart: {placeholder: {response: {bodyFromConfigMap: {name: page}}}}\n  rules:",
        1,
    );
    for (text, expected) in [
        (
            APP.to_owned() + &other_route("twin", "{hosts: [shop.test]}"),
            "InterceptorRoute default/web claims the same requests",
        ),
        (scaled("second", "interceptorRoute: web"), "ScaledObjects second and web both scale web"),
        (scaled("web", "httpScaledObject: web"), "takes the name of the one that this route would get"),
        (scaled("web", "interceptorroute: web"), "did you mean interceptorRoute?"),
        (
            hpa.replace("{name: old}", "{name: old, annotations: {metric-config.pod.a.b/c: d}}"),
            "write it as metric-config.",
        ),
        (
            scaled("web", "interceptorRoute: web").replace("triggers", "minReplicaCont: 1, triggers"),
            "did you mean minReplicaCount?",
        ),
        (scaled("web", "").replace("ScaledObject", "ScaledObjet"), "did you mean ScaledObject of"),
        (hpa, "HPA old scales web too"),
        (page, "ConfigMap default/page needs the label"),
        (with("v1", "Service", "web", "spec: {}"), "is also defined at a:14"),
        (
            with(
                "scalers.keda.sh/v1alpha1",
                "ExternalScalerRegistration",
                "kafka",
                "spec: {metadata: {scalerAddress: 'a:1'}}",
            ),
            "kafka",
        ),
    ] {
        let report = checked(&text);
        assert!(
            report.lines().any(|line| line.starts_with("error: ") && line.contains(expected)),
            "{expected}: {report}"
        );
    }
}

#[test]
fn previews_with_ingress_services_may_each_have_the_same_host() {
    let preview = |namespace: &str, extra: &str| {
        APP.replace("metadata: {name: web}", &format!("metadata: {{name: web, namespace: {namespace}}}"))
            .replace("  rules:", &format!("{extra}  rules:"))
    };
    let both = |extra| checked(&format!("{}---\n{}", preview("pr-1", extra), preview("pr-2", extra)));
    assert_eq!(both("  ingressService: {name: api}\n"), "6 objects: 0 errors, 0 warnings\n");
    assert!(both("").contains("claims the same requests"));
}

#[test]
fn an_hpa_of_another_groups_scaled_object_is_a_rival() {
    let report = |group: &str| {
        let owner = format!("{{apiVersion: {group}/v1alpha1, kind: ScaledObject, name: web, uid: a}}");
        let spec = "spec: {maxReplicas: 2, scaleTargetRef: {kind: Deployment, name: web}}";
        checked(&with(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            &format!("old, ownerReferences: [{owner}]"),
            spec,
        ))
    };
    assert!(
        report("example.com").contains("HPA old scales web too") && !report("keda.sh").contains("error:")
    );
}

#[test]
fn held_requests_beside_a_ready_pod_are_a_fault_only_if_it_refuses_them() {
    let slice = "addressType: IPv4, ports: [{port: 80}], endpoints: [{addresses: [10.0.0.1]}]";
    let text = with(
        "discovery.k8s.io/v1",
        "EndpointSlice",
        "web-1, labels: {kubernetes.io/service-name: web}",
        slice,
    );
    let sources = sources(&text);
    let mut objects = gather::files(&input::read(&sources, "default", &mut Vec::new()));
    objects.is_live = true;
    let route = objects.catalog.serving(&ObjectKey::new("default", "web")).unwrap();
    for (refusing, state, finding) in
        [(false, State::Ok, "releasing 5000"), (true, State::Broken, "take no connection")]
    {
        let traffic = Traffic { held: 5_000, refusing, ..Traffic::default() };
        let links = chain::links(&RouteFacts::new(&objects, route, Some(&traffic)));
        let link = links.iter().find(|link| link.name == "Endpoints").map(|link| &link.outcome).unwrap();
        assert!(link.state == state && link.message.contains(finding), "{}", link.message);
    }
}

#[test]
fn each_route_that_comes_near_is_told_why_it_lost() {
    let others = [
        ("wild", "{hosts: ['*.test']}", "it matches too, but the winner has a more specific host"),
        (
            "api",
            "{hosts: [shop.test], paths: [{value: /api}]}",
            "the host fits, but the path is not under /api",
        ),
        (
            "canary",
            "{hosts: [shop.test], headers: [{name: X-Canary, value: '1'}]}",
            "the host and the path fit, but it needs the header x-canary: 1",
        ),
        ("below", "{hosts: ['*.shop.test']}", "*.shop.test covers only the names below shop.test"),
        ("typo", "{hosts: [shpo.test]}", "its host is shpo.test"),
        ("twin", "{hosts: [shop.test]}", "it matches too, but the winner comes later by name"),
    ];
    let text = others.iter().fold(APP.to_owned(), |text, (name, rule, _)| text + &other_route(name, rule));
    let report =
        explained(&(text + &other_route("far", "{hosts: [blog.example]}")), "https://SHOP.test:8443/apix?q");
    assert!(
        report.starts_with("InterceptorRoute default/web wins: it takes the host shop.test and any path."),
        "{report}"
    );
    assert!(
        others.iter().all(|(name, _, reason)| report.contains(&format!("default/{name}: {reason}"))),
        "{report}"
    );
    assert!(!report.contains("default/far") && !report.contains("Fix this"), "{report}");
}

#[test]
fn the_first_broken_link_has_the_fix_and_a_minimum_is_why_it_never_sleeps() {
    let text = APP
        .replacen("port: 80}\n", "port: 81}\n", 1)
        .replace("{name: web, max", "{name: api, minReplicas: 1, max");
    let report = explained(&text, "http://shop.test/");
    assert!(
        report.contains("Fix this first\n  Service: Name one of: 80.")
            && report.contains("MISSING  Workload"),
        "{report}"
    );
    assert!(report.contains("It never sleeps, because spec.workload.minReplicas is 1."), "{report}");
    assert_eq!(explained(APP, "http://blog.test/"), "The client gets 404, because no route matches.\n");
}

#[test]
fn kedas_own_ways_to_sleep_or_stay_up_and_to_adopt_an_hpa_are_known() {
    let scaled = |annotation: &str, fields: &str| {
        let spec = format!(
            "spec: {{scaleTargetRef: {{name: web}}, {fields}, triggers: [{{type: keda-http, metadata: {{interceptorRoute: web}}}}]}}"
        );
        with(
            "keda.sh/v1alpha1",
            "ScaledObject",
            &format!("web, annotations: {{{annotation}: 'true'}}"),
            &spec,
        )
    };
    let idling = explained(&scaled("note", "minReplicaCount: 1, idleReplicaCount: 0"), "http://shop.test/");
    assert!(idling.contains("It sleeps once"), "{idling}");
    let held =
        explained(&scaled("autoscaling.keda.sh/paused-scale-in", "cooldownPeriod: 1.0"), "http://shop.test/");
    assert!(held.contains("does not sleep while") && !held.contains("It sleeps once"), "{held}");
    let adopting = scaled(
        "scaledobject.keda.sh/transfer-hpa-ownership",
        "advanced: {horizontalPodAutoscalerConfig: {name: old}}",
    );
    let hpa = "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: old}, spec: {maxReplicas: 2, scaleTargetRef: {kind: Deployment, name: web}}}";
    assert_eq!(checked(&format!("{adopting}---\n{hpa}")), "5 objects: 0 errors, 0 warnings\n");
}

#[test]
fn fuzzed_manifests_give_reports_that_cannot_steer_a_terminal() {
    let json = r#"{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "http.keda.sh/v1alpha1", "kind": "HTTPScaledObject", "metadata": {"name": "a\u001b"}, "spec": {"scaleTargetRef": {"service": "web", "port": 80}, "hosts": [&a "x", *a]}}]}"#;
    let fuzz = move || {
        fuzz::run(&[APP, json], |text| {
            let reports = checked(text) + &explained(text, "http://shop.test/");
            assert!(!reports.contains(|it: char| it.is_control() && it != '\n'));
        })
    };
    // The thread gets as much stack as the command's main thread has.
    std::thread::Builder::new().stack_size(8 << 20).spawn(fuzz).unwrap().join().unwrap();
}

#[test]
fn a_host_with_models_is_explained_by_their_names() {
    let files = other_route("llm", "{hosts: [llm.test], models: [small, large]}");
    assert!(
        explained(&files, "http://llm.test/v1/models").contains("200 from Rouse, which lists large, small")
    );
    assert!(explained(&files, "http://llm.test/v1/completions").contains("Give --model one of large, small"));
}

#[test]
fn a_cron_trigger_is_held_to_what_keda_takes() {
    let checked_with = |start: &str, zone: &str| {
        let cron = format!(
            "{{type: cron, metadata: {{start: '{start}', end: '0 18 * * MON-FRI', timezone: {zone}}}}}"
        );
        checked(&with(
            "keda.sh/v1alpha1",
            "ScaledObject",
            "batch",
            &format!("spec: {{scaleTargetRef: {{name: batch}}, triggers: [{cron}]}}"),
        ))
    };
    assert!(checked_with("*/90 8,9 1-31 * 0-6", "Europe/Berlin").contains("0 errors"));
    for (start, zone, expected) in [
        ("0 8 * *", "UTC", "spec.triggers[0].metadata.start: \"0 8 * *\" does not have five fields"),
        ("0 8 * * 1-7", "UTC", "the day of the week must be from 0 to 6, not 7"),
        ("0 8 * * *", "Europe/Berln", "metadata.timezone: \"Europe/Berln\" is not a time zone"),
    ] {
        let report = checked_with(start, zone);
        assert!(report.contains(expected) && report.contains("1 error"), "{report}");
    }
}

#[test]
fn other_previews_are_near_misses_only_for_a_host_that_has_no_route() {
    let previews =
        (1..5).map(|number| other_route(&format!("pr-{number}"), &format!("{{hosts: [pr-{number}.test]}}")));
    let text = APP.to_owned() + &String::from_iter(previews);
    assert!(!explained(&text, "http://pr-1.test").contains("Nearly matched"));
    assert!(explained(&text, "http://pr-9.test").contains("its host is pr-2.test"));
}

#[test]
fn office_hours_and_requests_that_may_not_wake_are_explained() {
    let fields = "  awake: 00:00-24:00 UTC\n  doNotWake: [{paths: [{value: /wp-admin}]}]\n  rules:";
    let text = APP.replacen("  rules:", fields, 1);
    let scanner = explained(&text, "http://shop.test/wp-admin/x");
    assert!(
        scanner.contains("503 while no pod is ready") && scanner.contains("00:00-24:00 UTC, which include"),
        "{scanner}"
    );
    assert!(!explained(&text, "http://shop.test/cart").contains("503"));
}

#[test]
fn a_fallback_is_a_link_only_if_it_has_a_fault() {
    for (name, port, state) in
        [("web", 80, None), ("web", 81, Some(State::Broken)), ("spar", 80, Some(State::Missing))]
    {
        let fallback =
            format!("  coldStart: {{fallback: {{service: {{name: {name}, port: {port}}}}}}}\n  target:");
        let sources = sources(&APP.replacen("  target:", &fallback, 1));
        let snapshot = gather::files(&input::read(&sources, "default", &mut Vec::new()));
        let route = snapshot.catalog.serving(&ObjectKey::new("default", "web")).unwrap();
        let links = chain::links(&RouteFacts::new(&snapshot, route, None));
        assert_eq!(links.iter().find(|link| link.name == "Fallback").map(|link| link.outcome.state), state);
    }
}

#[test]
fn an_app_whose_pod_has_no_address_yet_is_not_called_asleep() {
    let spec = "spec: {scaleTargetRef: {name: web}, triggers: [{type: keda-http, metadata: {interceptorRoute: web}}]}";
    let waking = with("keda.sh/v1alpha1", "ScaledObject", "web", spec)
        .replace("spec: {template", "spec: {replicas: 1, template");
    let sources = sources(&waking);
    let mut snapshot = gather::files(&input::read(&sources, "default", &mut Vec::new()));
    snapshot.is_live = true;
    let route = snapshot.catalog.serving(&ObjectKey::new("default", "web")).unwrap();
    let links = chain::links(&RouteFacts::new(&snapshot, route, None));
    let endpoints = &links.iter().find(|link| link.name == "Endpoints").unwrap().outcome;
    assert!(endpoints.message.starts_with("waking"), "{}", endpoints.message);
}

#[test]
fn rules_for_requests_on_a_tcp_port_get_a_warning_and_no_promise() {
    let route = "  attach: {}\n  doNotWake: [{paths: [{value: /.env}]}]\n";
    let tcp = APP.replacen("  rules:\n    - hosts: [shop.test]\n", route, 1);
    assert!(
        checked(&tcp).contains("warning: a:6: spec.attach: spec.doNotWake has no effect"),
        "{}",
        checked(&tcp)
    );
    assert!(!explained(&tcp, "http://web/.env").contains("wakes nothing"));
    let http = tcp.replace("[{port: 80}]", "[{name: http, port: 80}]");
    assert!(
        checked(&http).contains("0 warnings")
            && explained(&http, "http://web/.env").contains("wakes nothing")
    );
    assert!(explained(&http, "http://wbe").contains("no route or attached Service wbe; did you mean web?\n"));
}

#[test]
fn a_misspelt_or_misplaced_annotation_for_staying_awake_gets_a_warning() {
    for (name, expected) in
        [("awak", "did you mean http.keda.sh/awake?"), ("awake-until", "it belongs on a route")]
    {
        let namespace = format!(
            "{{apiVersion: v1, kind: Namespace, metadata: {{name: a, annotations: {{http.keda.sh/{name}: x}}}}}}"
        );
        assert!(checked(&namespace).contains(expected), "{}", checked(&namespace));
    }
}
