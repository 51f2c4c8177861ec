//! Tells which ports of a Service speak HTTP. Any doubt gives TCP, which carries HTTP too.

use k8s_openapi::api::{
    core::v1::{Service, ServicePort},
    networking::v1::Ingress,
};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::service::PortRef;

/// Ingress controllers speak TLS or another protocol to a backend if an annotation with such an ending says so.
const BACKEND_PROTOCOL_ENDINGS: [&str; 6] =
    ["backend-protocol", "serversscheme", "server-ssl", "ssl-passthrough", "ssl-services", "/protocol"];
const CLEAR_PROTOCOLS: [&str; 4] = ["http", "grpc", "h2c", "false"];
const TLS_PORTS: [i32; 2] = [443, 8443];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Http,
    Tcp,
}

/// One port of a Service that an Ingress names.
#[derive(Clone, Debug, PartialEq)]
pub struct IngressBackend {
    pub service: String,
    port: Option<PortRef>,
    is_clear_http: bool,
    /// The Ingress's controller finds pods by the selector or in `Endpoints`, and so would see none.
    pub bypasses_slices: Option<&'static str>,
}

impl IngressBackend {
    pub fn all_of(ingress: &Ingress) -> Vec<Self> {
        let Some(spec) = &ingress.spec else { return Vec::new() };
        let annotations = ingress.annotations();
        let class = spec.ingress_class_name.as_ref().or(annotations.get("kubernetes.io/ingress.class"));
        let bypasses_slices = if class.is_some_and(|class| class.ends_with("application-gateway")) {
            Some("Azure's Application Gateway")
        } else {
            let target_type = annotations.get("alb.ingress.kubernetes.io/target-type");
            target_type.is_some_and(|kind| kind == "ip").then_some("an AWS load balancer with IP targets")
        };
        let is_clear_http = !names_another_protocol(annotations);
        let paths =
            spec.rules.iter().flatten().filter_map(|rule| rule.http.as_ref()).flat_map(|it| &it.paths);
        let backends = paths.map(|path| &path.backend).chain(&spec.default_backend);
        let services = backends.filter_map(|backend| backend.service.as_ref()).map(|service| {
            let port = service.port.as_ref().and_then(|port| match (port.number, &port.name) {
                (Some(number), _) => number.try_into().ok().map(PortRef::Number),
                (None, name) => Some(PortRef::Name(name.as_deref()?.into())),
            });
            Self { service: service.name.clone(), port, is_clear_http, bypasses_slices }
        });
        services.collect()
    }

    fn names(&self, port: &ServicePort) -> bool {
        match &self.port {
            Some(PortRef::Number(number)) => i32::from(*number) == port.port,
            Some(PortRef::Name(name)) => port.name.as_deref() == Some(name),
            _ => false,
        }
    }
}

fn names_another_protocol<'a>(annotations: impl IntoIterator<Item = (&'a String, &'a String)>) -> bool {
    annotations.into_iter().any(|(name, value)| {
        BACKEND_PROTOCOL_ENDINGS.iter().any(|ending| name.ends_with(ending))
            && !CLEAR_PROTOCOLS.iter().any(|clear| value.eq_ignore_ascii_case(clear))
    })
}

impl Protocol {
    /// Decides by the port itself, then by the Service's annotation, and last by the Ingresses that name the port.
    pub fn of(
        port: &ServicePort,
        service: &Service,
        annotated: Option<Self>,
        backends: &[&IngressBackend],
    ) -> Self {
        let name = port.name.as_deref().unwrap_or_default();
        let has_word = |words: &[&str]| name.split('-').any(|word| words.contains(&word));
        let first_word = name.split('-').next().unwrap_or_default();
        let by_ingress = || {
            let mut naming = backends.iter().filter(|backend| backend.names(port)).peekable();
            naming.peek().is_some() && naming.all(|backend| backend.is_clear_http)
        };
        let is_http = match port.app_protocol.as_deref().map(str::to_lowercase).as_deref() {
            Some("http" | "http2" | "h2c" | "grpc" | "kubernetes.io/h2c" | "kubernetes.io/ws") => true,
            Some(_) => false,
            None if has_word(&["https", "tls", "ssl"]) => false,
            None if annotated.is_some() => annotated == Some(Self::Http),
            None if TLS_PORTS.contains(&port.port) || names_another_protocol(service.annotations()) => false,
            None if backends.iter().any(|backend| backend.names(port) && !backend.is_clear_http) => false,
            None => {
                ["http", "http2", "grpc"].contains(&first_word)
                    || name == "web"
                    || is_metrics(port)
                    || by_ingress()
            }
        };
        if is_http { Self::Http } else { Self::Tcp }
    }
}

/// Returns whether the port is for scrapers, whose traffic is no demand.
pub(super) fn is_metrics(port: &ServicePort) -> bool {
    port.name.as_ref().is_some_and(|name| name.contains("metrics"))
}
