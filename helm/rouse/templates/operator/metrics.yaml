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
---
# For a scraper's account to be bound to. Named as in the add-on, so that existing bindings hold.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-metrics-reader
  labels:
    {{- include "rouse.labels" $self | nindent 4 }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
{{- end }}
{{- end }}
