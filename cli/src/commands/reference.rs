//! Generates the pages of `docs/reference/` from the code.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrArray,
};
use rouse_platform::settings;

use super::{component::Component, interceptor, metrics_api, operator, relay, scaler};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Page {
    Settings,
    Fields,
    Metrics,
}

pub(super) fn render(page: Page) -> String {
    let body = match page {
        Page::Settings => [
            "# Settings\n\nA flag wins over its variable, and an empty value counts as unset. Durations are written \
             like `500ms` or `1h30m`. All bad settings are reported together at start.\n"
                .to_owned(),
            settings_of::<interceptor::Settings>("interceptor"),
            settings_of::<scaler::Settings>("scaler"),
            settings_of::<operator::Settings>("operator"),
            settings_of::<relay::Settings>("relay"),
            settings_of::<metrics_api::Settings>("metrics-api"),
        ]
        .concat(),
        Page::Metrics => [
            "# Metrics\n\nPrometheus scrapes `/metrics`; [settings](settings.md) has the ports and the OTLP variables. \
             A route's series go when the route does. Requests that match no route have empty route labels, an \
             unusual method is `_OTHER`, and a client that hung up before the response is code 499.\n"
                .to_owned(),
            metrics_of::<interceptor::Settings>("Interceptor"),
            metrics_of::<scaler::Settings>("Scaler"),
            metrics_of::<operator::Settings>("Operator"),
            metrics_of::<relay::Settings>("Relay"),
            metrics_of::<metrics_api::Settings>("Metrics API"),
        ]
        .concat(),
        Page::Fields => fields(),
    };
    format!("<!-- Generated from the code by scripts/generate. -->\n{body}")
}

fn table(title: &str, columns: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | ").replace('\n', " "));
    let head = [columns.iter().map(|&column| column.into()).collect(), vec!["---".into(); columns.len()]];
    head.into_iter().chain(rows).map(line).fold(format!("\n## {title}\n\n"), |table, line| table + &line)
}

fn code(text: impl AsRef<str>) -> String {
    if text.as_ref().is_empty() { String::new() } else { format!("`{}`", text.as_ref()) }
}

fn settings_of<C: Component>(command: &str) -> String {
    let rows = settings::describe::<C>().into_iter().map(|setting| {
        let default =
            if setting.required { "required".into() } else { code(setting.default.unwrap_or_default()) };
        vec![
            code(setting.variable.unwrap_or_default()),
            code(format!("--{}", setting.flag)),
            default,
            setting.help,
        ]
    });
    table(&format!("`rouse {command}`"), &["Variable", "Flag", "Default", "Meaning"], rows)
}

fn metrics_of<C: Component>(title: &str) -> String {
    let rows = C::metrics().map(|metric| {
        let labels = metric.labels.iter().map(code).collect::<Vec<_>>().join(", ");
        vec![
            code(metric.name),
            code(metric.otel_name.unwrap_or_default()),
            metric.kind.prometheus_type().into(),
            labels,
            metric.help.into(),
        ]
    });
    table(title, &["Prometheus", "OTLP", "Type", "Labels", "Meaning"], rows)
}

fn fields() -> String {
    let mut page =
        "# Fields\n\n[Routes](../routes.md), [tenants](../tenants.md), [registered scalers](../registration.md) and \
                    [scaling any kind](../any-kind.md) explain how they work together. A field \
                    marked required is so wherever its parent is set.\n"
            .to_owned();
    for definition in rouse_api::crd::definitions() {
        for version in &definition.spec.versions {
            let mut rows = Vec::new();
            if let Some(root) = version.schema.as_ref().and_then(|schema| schema.open_api_v3_schema.as_ref())
            {
                describe_fields(root, "", &mut rows);
            }
            let title =
                format!("{} (`{}/{}`)", definition.spec.names.kind, definition.spec.group, version.name);
            page += &table(&title, &["Field", "Type", "Default", "Meaning"], rows);
        }
    }
    page
}

fn describe_fields(parent: &JSONSchemaProps, prefix: &str, rows: &mut Vec<Vec<String>>) {
    for (name, schema) in parent.properties.iter().flatten() {
        let (path, item) = match &schema.items {
            Some(JSONSchemaPropsOrArray::Schema(item)) => (format!("{prefix}{name}[]"), &**item),
            _ => (format!("{prefix}{name}"), schema),
        };
        let plain =
            |value: &serde_json::Value| code(value.as_str().map_or_else(|| value.to_string(), String::from));
        let choices = item
            .enum_
            .as_ref()
            .map(|choices| choices.iter().map(|choice| plain(&choice.0)).collect::<Vec<_>>());
        let kind =
            choices.map_or_else(|| item.type_.clone().unwrap_or_default(), |choices| choices.join(" or "));
        let required =
            parent.required.iter().flatten().any(|field| field == name).then(|| "required".to_owned());
        let default = required.or(schema.default.as_ref().map(|default| plain(&default.0)));
        rows.push(vec![
            code(&path),
            kind,
            default.unwrap_or_default(),
            schema.description.clone().unwrap_or_default(),
        ]);
        // The fields below these are Kubernetes' standard ones, so the page leaves them out.
        if !["conditions", "resources", "tolerations", "namespaceSelector"].contains(&name.as_str()) {
            describe_fields(item, &format!("{path}."), rows);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_metric_of_a_component_that_pushes_has_a_name_for_otlp() {
        let page = render(Page::Metrics);
        let sections = page.split("\n## ").skip(1).filter(|section| !section.starts_with("Operator"));
        let rows = Vec::from_iter(sections.flat_map(str::lines).filter(|line| line.starts_with("| `")));
        assert!(rows.len() > 15, "{page}");
        for row in rows {
            assert!(row.split('|').nth(2).unwrap().contains('.'), "{row}");
        }
    }
}
