//! Generates the pages of `docs/reference/` from the code.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use rouse_platform::settings::{self, Setting};

use super::{
    component::{AllSettings, Component},
    interceptor,
};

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
            settings_of::<rouse_scaler::Config>("scaler"),
            settings_of::<rouse_operator::Config>("operator"),
            settings_of::<rouse_relay::Config>("relay"),
            settings_of::<rouse_metrics_api::Config>("metrics-api"),
        ]
        .concat(),
        Page::Metrics => [
            "# Metrics\n\nPrometheus scrapes `/metrics`; [settings](settings.md) has the ports and the OTLP variables. \
             A route's series go when the route does. Requests that match no route have empty route labels, an \
             unusual method is `_OTHER`, and a client that hung up before the response is code 499.\n"
                .to_owned(),
            metrics_of::<interceptor::Settings>("Interceptor"),
            metrics_of::<rouse_scaler::Config>("Scaler"),
            metrics_of::<rouse_operator::Config>("Operator"),
            metrics_of::<rouse_relay::Config>("Relay"),
            metrics_of::<rouse_metrics_api::Config>("Metrics API"),
        ]
        .concat(),
        Page::Fields => fields(),
    };
    format!("<!-- Generated from the code by scripts/generate. -->\n{body}")
}

fn table(title: &str, columns: &[&str], rows: &str) -> String {
    format!("\n## {title}\n\n{}{}{rows}", row(columns), row(&vec!["---"; columns.len()]))
}

fn row(cells: &[&str]) -> String {
    format!("| {} |\n", cells.join(" | ").replace('\n', " "))
}

fn code(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("`{text}`") }
}

fn settings_of<C: Component>(command: &str) -> String {
    let mut rows = String::new();
    for Setting { variable, flag, default, required, help, .. } in settings::describe::<AllSettings<C>>() {
        let default = if required { "required".into() } else { code(default.unwrap_or_default()) };
        rows += &row(&[&code(variable.unwrap_or_default()), &format!("`--{flag}`"), &default, &help]);
    }
    table(&format!("`rouse {command}`"), &["Variable", "Flag", "Default", "Meaning"], &rows)
}

fn metrics_of<C: Component>(title: &str) -> String {
    let mut rows = String::new();
    for metric in C::metrics() {
        let otel_name = code(metric.otel_name.unwrap_or_default());
        let labels = metric.labels.iter().map(|label| code(label)).collect::<Vec<_>>().join(", ");
        rows += &row(&[&code(metric.name), &otel_name, metric.kind.prometheus_type(), &labels, metric.help]);
    }
    table(title, &["Prometheus", "OTLP", "Type", "Labels", "Meaning"], &rows)
}

fn fields() -> String {
    let mut page =
        "# Fields\n\n[Routes](../routes.md), [tenants](../tenants.md), [registered scalers](../registration.md) and \
         [scaling any kind](../any-kind.md) explain how they work together. A field marked required is so \
         wherever its parent is set.\n"
            .to_owned();
    for CustomResourceDefinition { spec, .. } in rouse_api::crd::definitions() {
        for version in spec.versions {
            let title = format!("{} (`{}/{}`)", spec.names.kind, spec.group, version.name);
            let root = version.schema.and_then(|schema| schema.open_api_v3_schema).unwrap_or_default();
            page += &table(&title, &["Field", "Type", "Default", "Meaning"], &field_rows(&root, ""));
        }
    }
    page
}

fn field_rows(parent: &JSONSchemaProps, prefix: &str) -> String {
    let literal = |JSON(value): &JSON| code(value.as_str().unwrap_or(&value.to_string()));
    let mut rows = String::new();
    for (name, schema) in parent.properties.iter().flatten() {
        let (path, item) = match &schema.items {
            Some(JSONSchemaPropsOrArray::Schema(item)) => (format!("{prefix}{name}[]"), &**item),
            _ => (format!("{prefix}{name}"), schema),
        };
        let kind = match &item.enum_ {
            Some(choices) => choices.iter().map(literal).collect::<Vec<_>>().join(" or "),
            None => item.type_.clone().unwrap_or_default(),
        };
        let is_required = parent.required.iter().flatten().any(|field| field == name);
        let default =
            if is_required { Some("required".into()) } else { schema.default.as_ref().map(literal) };
        let meaning = schema.description.as_deref().unwrap_or_default();
        rows += &row(&[&code(&path), &kind, &default.unwrap_or_default(), meaning]);
        // The fields below these are Kubernetes' standard ones, so the page leaves them out.
        if !["conditions", "resources", "tolerations", "namespaceSelector"].contains(&name.as_str()) {
            rows += &field_rows(item, &format!("{path}."));
        }
    }
    rows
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
