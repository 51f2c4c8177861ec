{{/* Settings that follow from more than one value. A switch is "true" or empty. */}}

{{/* The component's namespaces, separated by commas. Empty means all. */}}
{{- define "rouse.watched" -}}
{{- $values := (first .).Values -}}
{{- $given := (get $values (last .)).watchNamespace | default $values.watchNamespace -}}
{{ join "," $given | nospace | splitList "," | compact | uniq | join "," }}
{{- end }}

{{- define "rouse.runsFleets" -}}
{{ if and .Values.fleets.enabled .Values.operator.replicas (not (include "rouse.watched" (list . "operator"))) }}true{{ end }}
{{- end }}

{{- define "rouse.authenticatesScrapers" -}}
{{- $auth := .Values.operator.metrics.auth -}}
{{ if kindIs "bool" $auth | ternary $auth (empty .Values.watchNamespace) }}true{{ end }}
{{- end }}

{{- define "rouse.registers" -}}
{{- $given := .Values.registrations.enabled -}}
{{- $usual := and .Values.keda.enabled .Values.crds.install (not (include "rouse.watched" (list . "operator"))) -}}
{{ if and (kindIs "bool" $given | ternary $given $usual) .Values.operator.replicas }}true{{ end }}
{{- end }}

{{/* Attaching needs a webhook, and so cluster-wide rights. An upgrade with --reuse-values has no defaults for it. */}}
{{- define "rouse.attaches" -}}
{{- $given := dig "enabled" nil (.Values.attach | default dict) -}}
{{- $usual := and .Values.keda.enabled .Values.crds.install -}}
{{- $clusterWide := not (or .Values.watchNamespace .Values.operator.watchNamespace) -}}
{{ if and (kindIs "bool" $given | ternary $given $usual) $clusterWide .Values.operator.replicas }}true{{ end }}
{{- end }}

{{- define "rouse.hasWebhook" -}}
{{ or (include "rouse.registers" .) (include "rouse.attaches" .) }}
{{- end }}

{{- define "rouse.scalesInterceptors" -}}
{{ if and .Values.keda.enabled .Values.interceptor.scaledObject.enabled }}true{{ end }}
{{- end }}

{{/* Claims are recorded by the operator, so it has to see every namespace that the interceptors serve. */}}
{{- define "rouse.enforcesClaims" -}}
{{- $recorded := include "rouse.watched" (list . "operator") -}}
{{- $missed := include "rouse.watched" (list . "interceptor") | splitList "," -}}
{{- range splitList "," $recorded }}{{ $missed = without $missed . }}{{ end -}}
{{ if and (ne (toString .Values.hostOwnership.firstClaim) "false") .Values.operator.replicas (or (not $recorded) (not $missed)) }}true{{ end }}
{{- end }}

{{/* Takes (list $ "first") or "last". An upgrade with --reuse-values has no defaults for newer values. */}}
{{- define "rouse.namespacePort" -}}
{{ dig "ports" (last .) (get (dict "first" 20000 "last" 29999) (last .)) (first .).Values.ingressServices | int }}
{{- end }}

{{- define "rouse.findsKeda" -}}
{{ if and .Values.networkPolicy.enabled .Values.keda.enabled .Values.operator.replicas (not (include "rouse.watched" (list . "operator"))) }}true{{ end }}
{{- end }}

{{- define "rouse.wakesDirectly" -}}
{{- $given := .Values.scaler.directWake -}}
{{ if kindIs "bool" $given | ternary $given .Values.scaler.bursts }}true{{ end }}
{{- end }}

{{- define "rouse.servesApis" -}}
{{ if or .Values.metricsApi.external.enabled .Values.metricsApi.custom.enabled }}true{{ end }}
{{- end }}

{{- define "rouse.collects" -}}
{{ if or (include "rouse.servesApis" .) .Values.metricsApi.triggers.enabled }}true{{ end }}
{{- end }}

{{/* The components that run, separated by commas. */}}
{{- define "rouse.components" -}}
interceptor,scaler
{{- if .Values.operator.replicas }},operator{{ end }}
{{- if include "rouse.registers" . }},relay{{ end }}
{{- if include "rouse.collects" . }},metricsApi{{ end }}
{{- end }}

{{/* The owner of the external metrics API tells where KEDA is. An installer for some namespaces may not read that. */}}
{{- define "rouse.kedaNamespace" -}}
{{- if .Values.keda.namespace -}}
{{ .Values.keda.namespace }}
{{- else if .Values.watchNamespace -}}
{{ lookup "apps/v1" "Deployment" .Release.Namespace "keda-operator" | empty | ternary "keda" .Release.Namespace }}
{{- else -}}
{{- $api := lookup "apiregistration.k8s.io/v1" "APIService" "" "v1beta1.external.metrics.k8s.io" -}}
{{- $owner := dig "spec" "service" "name" "" $api -}}
{{ and (contains "keda" $owner) (not (hasSuffix "-metrics-api" $owner)) | ternary (dig "spec" "service" "namespace" "" $api) "keda" }}
{{- end -}}
{{- end }}

{{/* Empty while the interceptor or scaler serves no metrics. The add-on's users set these as variables. */}}
{{- define "rouse.metricsPort" -}}
{{- $values := get (first .).Values (last .) -}}
{{- $variables := $values.extraEnvs | default dict -}}
{{- if eq "true" (dig "OTEL_PROM_EXPORTER_ENABLED" $values.metrics.prometheus.enabled $variables | toString) -}}
{{ dig "OTEL_PROM_EXPORTER_PORT" $values.metrics.prometheus.port $variables | int }}
{{- end -}}
{{- end }}

{{- define "rouse.drainTimeout" -}}
{{- with .Values.interceptor -}}
{{- $start := now -}}
{{- $delay := sub (dateModify (toString .shutdownDelay) $start | unixEpoch) (unixEpoch $start) -}}
{{ .drainTimeout | toString | default (printf "%ds" (sub .terminationGracePeriodSeconds (add $delay 10) | max 1)) }}
{{- end -}}
{{- end }}

{{- define "rouse.image" -}}
{{- $root := first . -}}
{{- $repository := get $root.Values.images (last .) | default $root.Values.images.repository -}}
{{- if regexMatch "/http-add-on-(interceptor|scaler|operator)$" $repository -}}
{{- fail (printf "images.%s names the add-on's image. Remove `images` from your values, and upgrade with --reset-values and -f." (last .)) -}}
{{- end -}}
{{ $repository }}:{{ $root.Values.images.tag | default $root.Chart.AppVersion }}
{{- end }}

{{/* The variables that the interceptor and the scaler have in common. */}}
{{- define "rouse.dataPathVariables" -}}
{{- $root := first . -}}
{{- $values := get $root.Values (last .) -}}
OTEL_PROM_EXPORTER_ENABLED: {{ $values.metrics.prometheus.enabled }}
OTEL_PROM_EXPORTER_PORT: {{ $values.metrics.prometheus.port }}
OTEL_EXPORTER_OTLP_METRICS_ENABLED: {{ $values.metrics.otlp.enabled }}
OTEL_EXPORTER_OTLP_TRACES_ENABLED: {{ $values.tracing.enabled }}
OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: {{ $values.tracing.protocol | quote }}
{{- if $root.Values.mtls.enabled }}
KEDA_HTTP_MTLS_CERT_DIR: /mtls
KEDA_HTTP_MTLS_PERMISSIVE: {{ $root.Values.mtls.permissive }}
{{- end }}
{{- end }}

{{/* ScalableKinds are cluster-scoped, so a release with Roles alone reads them only if asked to. */}}
{{- define "rouse.typesDucks" -}}
{{- if or .Values.scalableKinds (not (include "rouse.watched" (list . "operator"))) }}true{{ end -}}
{{- end }}
