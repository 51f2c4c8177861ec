{{- if .Values.operator.replicas -}}
{{- $self := list . "operator" -}}
{{- $name := include "rouse.name" $self -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "rouse.metadata" (append $self (printf "%s-metrics-service" $name)) | nindent 2 }}
spec:
  selector:
    {{- include "rouse.selector" $self | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.operator.port }}, targetPort: metrics}
{{- if include "rouse.authenticatesScrapers" . }}
{{- $reviews := `- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}` }}
{{ include "rouse.role" (dict "for" $self "name" (printf "%s-reviews" $name) "namespace" "" "rules" $reviews) }}
{{- /* The add-on's charts have named this role after the chart and after the release, and bindings to either hold. */}}
{{- range list .Release.Name (include "rouse.prefix" .) | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ . }}-metrics-reader
  labels:
    {{- include "rouse.labels" $self | nindent 4 }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
{{- $scraper := printf "%s-scraper" $name }}
---
# The ServiceMonitor uses this account's token, because a Prometheus may deny monitors the file with its own.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rouse.metadata" (append $self $scraper) | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "rouse.metadata" (append $self $scraper) | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ $scraper }}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $scraper }}
  labels:
    {{- include "rouse.labels" $self | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name }}-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: {{ $scraper }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- end }}
{{- end }}
