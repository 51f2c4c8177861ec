{{- define "rouse.scaler.pod" -}}
{{- $self := list . "scaler" -}}
{{- $port := .Values.scaler.grpcPort -}}
replicas: {{ .Values.scaler.replicas }}
grace: 10
env:
  KEDA_HTTP_SCALER_BURSTS: {{ .Values.scaler.bursts }}
  KEDA_HTTP_SCALER_DIRECT_WAKE: {{ include "rouse.wakesDirectly" . | default false }}
  KEDA_HTTP_SCALER_WAKE_PARTS: {{ .Values.scaler.wakeParts }}
  {{- if .Values.scaler.page.enabled }}
  KEDA_HTTP_SCALER_PAGE_ADDRESS: 127.0.0.1:{{ .Values.scaler.page.port }}
  {{- end }}
  {{- if .Values.scaler.savings.enabled }}
  {{- $prices := list }}
  {{- range $name, $price := .Values.scaler.savings.prices }}{{ $prices = append $prices (printf "%s=%v" $name $price) }}{{ end }}
  KEDA_HTTP_SCALER_SAVINGS_RECORDS: {{ include "rouse.prefix" . }}-savings
  KEDA_HTTP_SCALER_SAVINGS_PRICES: {{ join "," $prices | quote }}
  {{- end }}
  KEDA_HTTP_SCALER_PORT: {{ $port }}
  KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE: {{ quote .Release.Namespace }}
  KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE: {{ include "rouse.adminService" . }}
  KEDA_HTTP_SCALER_TARGET_ADMIN_PORT: {{ .Values.interceptor.admin.port }}
  {{- include "rouse.dataPathVariables" $self | nindent 2 }}
secrets:
  {{- if .Values.mtls.enabled }}
  /mtls: {{ include "rouse.certificateVolume" (list . "scaler") }}
  {{- end }}
container:
  {{- include "rouse.grpcContainer" $self | nindent 2 }}
{{- end }}

{{- define "rouse.scaler.watchedRules" }}
- {apiGroups: [http.keda.sh], resources: [httpscaledobjects, interceptorroutes], verbs: [list, watch]}
- {apiGroups: [http.keda.sh], resources: [httpscaledobjects/status, interceptorroutes/status], verbs: [get, patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- if .Values.scaler.page.enabled }}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
{{- end }}
{{- if .Values.scaler.wakeParts }}
- {apiGroups: [""], resources: [pods, events], verbs: [list]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
{{- end }}
{{- if .Values.scaler.savings.enabled }}
- {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [list, watch]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list, watch]}
{{- end }}
{{- if or .Values.scaler.savings.enabled .Values.scaler.bursts (include "rouse.wakesDirectly" .) }}
- {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list, watch]}
{{- end }}
{{- if or .Values.scaler.bursts (include "rouse.wakesDirectly" .) }}
- {apiGroups: ["*"], resources: ["*/scale"], verbs: [get, patch]}
{{- end }}
{{- end }}

{{- define "rouse.scaler.adminRules" }}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "rouse.adminService" . }}-scalers], verbs: [get, update]}
{{- if .Values.scaler.savings.enabled }}
{{- /* Each day's record has one of these names, in turn. */}}
{{- $names := list }}
{{- range until 91 }}{{ $names = append $names (printf "%s-savings-%d" (include "rouse.prefix" $) .) }}{{ end }}
- {apiGroups: [""], resources: [configmaps], resourceNames: {{ toJson $names }}, verbs: [get, create, patch]}
{{- end }}
{{- end }}

{{- include "rouse.workload" (list . "scaler") }}
{{ include "rouse.rights" (list . "scaler") }}
