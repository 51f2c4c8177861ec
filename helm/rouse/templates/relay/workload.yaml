{{- define "rouse.relay.pod" -}}
{{- $self := list . "relay" -}}
{{- $port := .Values.relay.grpcPort -}}
replicas: {{ .Values.relay.replicas }}
grace: 10
env:
  KEDA_HTTP_RELAY_PORT: {{ $port }}
  KEDA_HTTP_RELAY_NAMESPACE: {{ quote .Release.Namespace }}
  KEDA_HTTP_RELAY_KEDA_NAMESPACE: {{ include "rouse.kedaNamespace" . | quote }}
  KEDA_HTTP_RELAY_LEASE: {{ include "rouse.name" $self }}
  KEDA_HTTP_BUILTIN_TRIGGERS: {{ join "," .Values.registrations.moreBuiltInTriggers | quote }}
  KEDA_HTTP_MTLS_CERT_DIR: /mtls
  OTEL_PROM_EXPORTER_ENABLED: {{ .Values.relay.metrics.prometheus.enabled }}
  OTEL_PROM_EXPORTER_PORT: {{ .Values.relay.metrics.prometheus.port }}
secrets:
  /mtls: {{ include "rouse.certificateVolume" (list . "relay") }}
container:
  {{- include "rouse.grpcContainer" $self | nindent 2 }}
{{- end }}

{{- define "rouse.relay.namespacedRules" }}
- {apiGroups: [scalers.keda.sh], resources: [externalscalerregistrations], verbs: [list, watch]}
- {apiGroups: [scalers.keda.sh], resources: [externalscalerregistrations/status], verbs: [patch]}
- {apiGroups: [keda.sh], resources: [triggerauthentications], verbs: [get]}
- {apiGroups: [""], resources: [secrets], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{- define "rouse.relay.watchedRules" }}
{{- include "rouse.relay.namespacedRules" . }}
- {apiGroups: [""], resources: [services], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
{{- if not (include "rouse.watched" (list . "relay")) }}
{{- include "rouse.clusterRegistrationRules" . }}
- {apiGroups: [keda.sh], resources: [clustertriggerauthentications], verbs: [get]}
{{- end }}
{{- end }}

{{- define "rouse.relay.adminRules" }}
{{- include "rouse.relay.namespacedRules" . }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "rouse.name" (list . "relay") }}], verbs: [get, update]}
{{- end }}

{{- if include "rouse.registers" . }}
{{- $self := list . "relay" }}
{{- include "rouse.workload" $self }}
{{ include "rouse.rights" $self }}
---
{{ include "rouse.grpcService" (append $self (include "rouse.name" $self)) }}
{{- end }}
