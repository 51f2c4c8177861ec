{{/* Values that would install, and then leave HPAs without metrics. */}}
{{- define "rouse.checkMetricsApi" -}}
{{- $values := .Values.metricsApi -}}
{{- if and $values.triggers.enabled (not .Values.keda.enabled) -}}
{{- fail "metricsApi.triggers.enabled needs keda.enabled." -}}
{{- end -}}
{{- if and (include "rouse.servesApis" .) (not (or .Values.mtls.generateCertificates $values.apiService.caBundle $values.apiService.annotations)) -}}
{{- fail "The API server would not trust your certificates. Set metricsApi.apiService.caBundle, or annotations that have it injected." -}}
{{- end -}}
{{- if $values.external.keda.enabled -}}
{{- if not (and $values.external.enabled .Values.keda.enabled .Values.keda.namespace) -}}
{{- fail "metricsApi.external.keda.enabled needs metricsApi.external.enabled, keda.enabled and keda.namespace." -}}
{{- end -}}
{{- $secret := $values.external.keda.caSecret -}}
{{- $isLive := lookup "v1" "Namespace" "" "kube-system" -}}
{{- if and $isLive (not (dig "data" "ca.crt" "" (lookup "v1" "Secret" .Release.Namespace $secret))) -}}
{{- fail (printf "Namespace %s has no Secret %s with the ca.crt of KEDA's adapter. Copy that key there, or set metricsApi.external.keda.caSecret." .Release.Namespace $secret) -}}
{{- end -}}
{{- end -}}
{{- end }}
