{{- define "rouse.metricsApi.pod" -}}
{{- $self := list . "metricsApi" -}}
{{- $values := .Values.metricsApi -}}
{{- $keda := $values.external.keda -}}
{{- $authorities := list -}}
{{- if $keda.enabled }}{{ $authorities = append $authorities "/keda-ca" }}{{ end -}}
{{- if $values.caSecret }}{{ $authorities = append $authorities "/sources-ca" }}{{ end -}}
{{- $aliases := list -}}
{{- range $alias, $url := $values.prometheus.aliases }}{{ $aliases = append $aliases (printf "%s=%s" $alias $url) }}{{ end -}}
replicas: {{ $values.replicas }}
grace: 10
env:
  KEDA_HTTP_METRICS_API_EXTERNAL: {{ $values.external.enabled }}
  KEDA_HTTP_METRICS_API_CUSTOM: {{ $values.custom.enabled }}
  KEDA_HTTP_METRICS_API_TRIGGERS: {{ $values.triggers.enabled }}
  KEDA_HTTP_METRICS_API_PORT: {{ $values.port }}
  KEDA_HTTP_METRICS_API_GRPC_PORT: {{ $values.grpcPort }}
  KEDA_HTTP_METRICS_API_CERT_DIR: /mtls
  KEDA_HTTP_METRICS_API_CA_DIRS: {{ join "," $authorities | quote }}
  KEDA_HTTP_METRICS_API_ALLOWED_DESTINATIONS: {{ join "," $values.allowedDestinations | quote }}
  KEDA_HTTP_METRICS_API_PROMETHEUS_URL: {{ quote $values.prometheus.url }}
  KEDA_HTTP_METRICS_API_PROMETHEUS_ALIASES: {{ join "," $aliases | quote }}
  KEDA_HTTP_METRICS_API_PROMETHEUS_NAMESPACE_PARAMETER: {{ quote $values.prometheus.namespaceParameter }}
  KEDA_HTTP_METRICS_API_PROMETHEUS_UNCONFINED_NAMESPACES: {{ join "," $values.prometheus.unconfinedNamespaces | quote }}
  {{- if $values.prometheus.tokenSecret }}
  KEDA_HTTP_METRICS_API_PROMETHEUS_TOKEN_FILE: /prometheus-token/token
  {{- end }}
  {{- if $keda.enabled }}
  KEDA_HTTP_METRICS_API_KEDA_ADAPTER_URL: {{ $keda.url | default (printf "https://keda-operator-metrics-apiserver.%s.svc" .Values.keda.namespace) | quote }}
  {{- end }}
  KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE: {{ quote .Release.Namespace }}
  KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE: {{ include "rouse.adminService" . }}
  KEDA_HTTP_SCALER_TARGET_ADMIN_PORT: {{ .Values.interceptor.admin.port }}
  {{- if .Values.mtls.enabled }}
  KEDA_HTTP_MTLS_CERT_DIR: /mtls
  KEDA_HTTP_MTLS_PERMISSIVE: {{ .Values.mtls.permissive }}
  {{- end }}
  OTEL_PROM_EXPORTER_ENABLED: {{ $values.metrics.prometheus.enabled }}
  OTEL_PROM_EXPORTER_PORT: {{ $values.metrics.prometheus.port }}
secrets:
  /mtls: {{ include "rouse.certificateVolume" (list . "scaler") }}
  {{- if $keda.enabled }}
  # KEDA keeps its keys in the same Secret.
  /keda-ca: {{ $keda.caSecret }}/ca.crt
  {{- end }}
  {{- with $values.caSecret }}
  /sources-ca: {{ . }}/ca.crt
  {{- end }}
  {{- with $values.prometheus.tokenSecret }}
  /prometheus-token: {{ . }}/token
  {{- end }}
container:
  {{- include "rouse.grpcContainer" $self | nindent 2 }}
{{- end }}

{{- define "rouse.metricsApi.watchedRules" }}
- {apiGroups: [http.keda.sh], resources: [httpscaledobjects, interceptorroutes], verbs: [list, watch]}
- {apiGroups: [""], resources: [services], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
{{- if include "rouse.servesApis" . }}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: ["*"], resources: ["*/scale"], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- end }}

{{- define "rouse.metricsApi.adminRules" }}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
{{- end }}

{{- define "rouse.metricsApi.clusterRules" -}}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- if .Values.metricsApi.external.keda.enabled }}
- {apiGroups: [external.metrics.k8s.io], resources: ["*"], verbs: [list]}
{{- end }}
{{- end }}

{{- include "rouse.checkMetricsApi" . }}
{{- if include "rouse.collects" . }}
{{- $self := list . "metricsApi" }}
{{- $name := include "rouse.name" $self }}
{{- include "rouse.workload" $self }}
{{ include "rouse.rights" $self }}
---
{{ include "rouse.grpcService" (append $self $name) }}
{{- if include "rouse.servesApis" . }}
    - {name: https, port: 443, targetPort: https}
{{ include "rouse.role" (dict "for" $self "name" (printf "%s-delegate" $name) "namespace" "" "rules" (include "rouse.metricsApi.clusterRules" .)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-authentication-reader
  namespace: kube-system
  labels:
    {{- include "rouse.labels" $self | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- end }}
