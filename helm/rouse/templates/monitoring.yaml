{{- $labels := include "rouse.labels" (list . "interceptor") | fromYaml }}
{{- if .Values.grafanaDashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rouse.prefix" . }}-dashboard
  namespace: {{ .Values.grafanaDashboard.namespace | default .Release.Namespace | quote }}
  labels:
    {{- merge dict .Values.grafanaDashboard.labels $labels | toYaml | nindent 4 }}
data:
  rouse.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "rouse.prefix" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge dict .Values.prometheusRule.additionalLabels $labels | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
