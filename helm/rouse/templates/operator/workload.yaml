{{- define "rouse.operator.pod" -}}
{{- $values := .Values.operator -}}
replicas: {{ $values.replicas }}
grace: 10
args:
  - --leader-elect
  - --metrics-bind-address=:{{ $values.port }}
  - --metrics-secure={{ $values.metrics.secure }}
  - --metrics-auth={{ include "rouse.authenticatesScrapers" . | default false }}
  {{- with $values.metrics.certDir }}
  - --metrics-cert-dir={{ . }}
  {{- end }}
env:
  KEDA_HTTP_OPERATOR_NAMESPACE: {{ quote .Release.Namespace }}
  KEDA_HTTP_OPERATOR_DIAGNOSE_PODS: {{ $values.diagnosePods }}
  KEDA_HTTP_OPERATOR_DIAGNOSE_WORKLOADS: {{ $values.diagnoseWorkloads }}
  KEDA_HTTP_OPERATOR_KEDA_ACCOUNT: {{ include "rouse.kedaNamespace" . }}/{{ .Values.keda.serviceAccount }}
  KEDA_HTTP_OPERATOR_DUCK_TYPING: {{ include "rouse.typesDucks" . | default false }}
  KEDA_HTTP_OPERATOR_INGRESS_SERVICES: {{ .Values.ingressServices.enabled }}
  {{- if .Values.ingressServices.enabled }}
  KEDA_HTTP_OPERATOR_INGRESS_ROLE: {{ include "rouse.name" (list . "operator") }}-ingress
  {{- end }}
  {{- $first := include "rouse.namespacePort" (list . "first") }}
  {{- $last := include "rouse.namespacePort" (list . "last") }}
  {{- if ge (int $first) (int $last) }}{{ fail "ingressServices.ports.first must be below ingressServices.ports.last" }}{{ end }}
  KEDA_HTTP_OPERATOR_NAMESPACE_PORTS: {{ $first }}-{{ $last }}
  KEDA_HTTP_TENANT_RECORDS: {{ include "rouse.prefix" . }}
  {{- if include "rouse.findsKeda" . }}
  KEDA_HTTP_OPERATOR_KEDA_POLICIES: http.keda.sh/admits-keda={{ include "rouse.prefix" . }}
  KEDA_HTTP_OPERATOR_KEDA_NAMESPACE: {{ quote .Values.keda.namespace }}
  {{- end }}
  KEDA_HTTP_OPERATOR_LEADER_ELECTION_LEASE: {{ include "rouse.lease" . | quote }}
  KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_SERVICE: {{ include "rouse.scalerService" . }}
  KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_PORT: {{ .Values.scaler.grpcPort }}
  KEDA_HTTP_OPERATOR_PROXY_SERVICE: {{ include "rouse.proxyService" . }}
  KEDA_HTTP_OPERATOR_ADMIN_SERVICE: {{ include "rouse.adminService" . }}
  KEDA_HTTP_OPERATOR_INTERCEPTOR_DEPLOYMENT: {{ include "rouse.name" (list . "interceptor") }}
  KEDA_HTTP_OPERATOR_SCALER_DEPLOYMENT: {{ include "rouse.name" (list . "scaler") }}
  KEDA_HTTP_OPERATOR_FLEETS: {{ include "rouse.runsFleets" . | default false }}
  {{- if include "rouse.runsFleets" . }}
  KEDA_HTTP_OPERATOR_FLEET_ROLE: {{ include "rouse.name" (list . "operator") }}
  {{- end }}
  KEDA_HTTP_HOST_OWNERSHIP_CONFIG_MAP: {{ include "rouse.hostOwnership" . }}
  {{- if .Values.mtls.enabled }}
  KEDA_HTTP_OPERATOR_SCALER_AUTHENTICATION: {{ include "rouse.prefix" . }}-mtls
  {{- end }}
  {{- if include "rouse.operatorIssues" . }}
  {{- $secrets := list }}
  {{- range include "rouse.certificates" . | fromYaml }}{{ $secrets = append $secrets (printf "%s/%s" .namespace .name) }}{{ end }}
  KEDA_HTTP_OPERATOR_CERTIFICATE_AUTHORITY: {{ include "rouse.prefix" . }}-mtls-authority
  KEDA_HTTP_OPERATOR_CERTIFICATES: {{ join "," $secrets | quote }}
  {{- if .Values.keda.enabled }}
  KEDA_HTTP_OPERATOR_CERTIFICATE_AUTHENTICATION: {{ include "rouse.prefix" . }}-mtls
  {{- end }}
  KEDA_HTTP_OPERATOR_API_SERVICES: {{ include "rouse.apiServiceNames" . | quote }}
  {{- end }}
  KEDA_HTTP_OPERATOR_REGISTRATIONS: {{ include "rouse.registers" . | default false }}
  {{- if include "rouse.attaches" . }}
  {{- $ports := merge dict (dig "ports" dict (.Values.attach | default dict)) (dict "first" 10000 "last" 14999) }}
  {{- if ge (int $ports.first) (int $ports.last) }}{{ fail "attach.ports.first must be below attach.ports.last" }}{{ end }}
  {{- if and (le (int $ports.first) (int $last)) (le (int $first) (int $ports.last)) }}{{ fail "attach.ports must not overlap ingressServices.ports" }}{{ end }}
  KEDA_HTTP_OPERATOR_ATTACH_ROLE: {{ include "rouse.name" (list . "operator") }}-attach
  KEDA_HTTP_OPERATOR_ATTACH_PORTS: {{ int $ports.first }}-{{ int $ports.last }}
  {{- end }}
  {{- if include "rouse.hasWebhook" . }}
  KEDA_HTTP_OPERATOR_WEBHOOK: {{ include "rouse.prefix" . }}-webhook
  KEDA_HTTP_OPERATOR_WEBHOOK_PORT: {{ .Values.registrations.webhookPort }}
  {{- end }}
  {{- if include "rouse.registers" . }}
  KEDA_HTTP_OPERATOR_RELAY_ADDRESS: {{ include "rouse.name" (list . "relay") }}.{{ .Release.Namespace }}:{{ .Values.relay.grpcPort }}
  KEDA_HTTP_OPERATOR_RELAY_AUTHENTICATION: {{ include "rouse.prefix" . }}-mtls
  KEDA_HTTP_BUILTIN_TRIGGERS: {{ join "," .Values.registrations.moreBuiltInTriggers | quote }}
  {{- end }}
container:
  ports:
    {{- if include "rouse.hasWebhook" . }}
    - {name: webhook, containerPort: {{ .Values.registrations.webhookPort }}}
    {{- end }}
    - {name: metrics, containerPort: {{ $values.metrics.secure | ternary 8443 $values.port }}}
    - {name: probes, containerPort: 8081}
  readinessProbe:
    httpGet: {path: /readyz, port: probes}
    periodSeconds: 2
    timeoutSeconds: 2
  livenessProbe:
    httpGet: {path: /healthz, port: probes}
    timeoutSeconds: 5
{{- end }}

{{- if .Values.operator.replicas }}
{{- include "rouse.workload" (list . "operator") }}
{{- end }}
