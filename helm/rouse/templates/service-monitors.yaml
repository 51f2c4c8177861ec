{{- if .Values.serviceMonitor.enabled }}
{{- range $component := include "rouse.components" . | splitList "," }}
{{- $self := list $ $component }}
{{- $selectors := dict (include "rouse.name" $self) (dict "matchLabels" (include "rouse.selector" $self | fromYaml)) }}
{{- if and (include "rouse.runsFleets" $) (has $component (list "interceptor" "scaler")) }}
{{- $_ := set $selectors (printf "%s-fleets" (include "rouse.name" $self)) (include "rouse.fleetSelector" $self | fromYaml) }}
{{- end }}
{{- range $name, $selector := $selectors }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- merge dict $.Values.serviceMonitor.additionalLabels (include "rouse.labels" $self | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    {{- toYaml $selector | nindent 4 }}
  endpoints:
    - port: metrics
      {{- with $.Values.serviceMonitor.interval }}
      interval: {{ . }}
      {{- end }}
      {{- if and (eq $component "operator") $.Values.operator.metrics.secure }}
      scheme: https
      tlsConfig: {insecureSkipVerify: true}
      {{- end }}
      {{- if and (eq $component "operator") (include "rouse.authenticatesScrapers" $) }}
      authorization:
        credentials: {name: {{ $name }}-scraper, key: token}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
