{{/* The Secrets for mutual TLS. A switch is "true" or empty. */}}

{{- define "rouse.usesCertificates" -}}
{{ if or .Values.mtls.enabled (include "rouse.registers" .) (include "rouse.collects" .) }}true{{ end }}
{{- end }}

{{/* The operator fills the Secrets wherever it runs, because what Helm makes differs with each rendering. */}}
{{- define "rouse.operatorIssues" -}}
{{ if and (include "rouse.usesCertificates" .) .Values.mtls.generateCertificates .Values.operator.replicas }}true{{ end }}
{{- end }}

{{/* Each holder's Secret, as YAML with its name, its namespace and the DNS names of its certificate. */}}
{{- define "rouse.certificates" -}}
{{- $prefix := include "rouse.prefix" . -}}
{{- $namespace := .Release.Namespace -}}
{{- $relay := printf "%s.%s" (include "rouse.name" (list . "relay")) $namespace -}}
interceptor:
  name: {{ $prefix }}-mtls-interceptor
  namespace: {{ quote $namespace }}
  dnsNames: [interceptor.rouse.internal]
# KEDA checks the name that it dials. The wildcards are for tenants' fleets and the metrics API.
scaler:
  name: {{ $prefix }}-mtls-scaler
  namespace: {{ quote $namespace }}
  dnsNames:
    - scaler.rouse.internal
    - {{ include "rouse.scalerService" . }}.{{ $namespace }}
    - "*.{{ $namespace }}.svc"
    - "*.{{ $namespace }}.svc.cluster.local"
relay:
  name: {{ $prefix }}-mtls-relay
  namespace: {{ quote $namespace }}
  dnsNames: [relay.rouse.internal, {{ $relay }}, {{ $relay }}.svc, {{ $relay }}.svc.cluster.local]
keda:
  name: {{ $prefix }}-mtls-keda
  namespace: {{ ternary (include "rouse.kedaNamespace" .) $namespace .Values.keda.enabled | quote }}
  dnsNames: [keda.rouse.internal]
{{- end }}

{{/* Takes (list $ holder). The keys are named so that a kubelet starts no pod before the Secret has been filled. */}}
{{- define "rouse.certificateVolume" -}}
{{ include "rouse.prefix" (first .) }}-mtls-{{ last . }}/ca.crt,tls.crt,tls.key
{{- end }}

{{/* The names of the APIServices that the metrics API serves, separated by commas. */}}
{{- define "rouse.apiServiceNames" -}}
{{- $external := ternary "v1beta1.external.metrics.k8s.io" "" (.Values.metricsApi.external.enabled | default false) -}}
{{- $custom := ternary "v1beta2.custom.metrics.k8s.io" "" (.Values.metricsApi.custom.enabled | default false) -}}
{{ list $external $custom | compact | join "," }}
{{- end }}
