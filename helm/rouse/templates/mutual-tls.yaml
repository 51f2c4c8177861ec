{{- if or .Values.mtls.enabled (include "rouse.registers" .) (include "rouse.collects" .) -}}
{{- $prefix := include "rouse.prefix" . -}}
{{- $caBundle := .Values.metricsApi.apiService.caBundle -}}
{{- if .Values.keda.enabled -}}
apiVersion: keda.sh/v1alpha1
kind: ClusterTriggerAuthentication
metadata:
  name: {{ $prefix }}-mtls
  labels:
    {{- include "rouse.labels" (list . "scaler") | nindent 4 }}
spec:
  secretTargetRef:
    - {parameter: caCert, name: {{ $prefix }}-mtls-keda, key: ca.crt}
    - {parameter: tlsClientCert, name: {{ $prefix }}-mtls-keda, key: tls.crt}
    - {parameter: tlsClientKey, name: {{ $prefix }}-mtls-keda, key: tls.key}
{{- end }}
{{- if .Values.mtls.generateCertificates }}
{{- $namespace := .Release.Namespace }}
{{- $namespaces := dict "interceptor" $namespace "scaler" $namespace "relay" $namespace "keda" (ternary (include "rouse.kedaNamespace" .) $namespace .Values.keda.enabled) }}
{{- $scaler := printf "%s.%s" (include "rouse.scalerService" .) $namespace }}
{{- /* KEDA checks the name that it dials. The wildcards are for tenants' fleets and the metrics API. */}}
{{- $relay := printf "%s.%s" (include "rouse.name" (list . "relay")) $namespace }}
{{- $dialled := dict
  "scaler" (list $scaler (printf "*.%s.svc" $namespace) (printf "*.%s.svc.cluster.local" $namespace))
  "relay" (list $relay (printf "%s.svc" $relay) (printf "%s.svc.cluster.local" $relay)) }}
{{- /* The authority's key is not kept, so all are reused or replaced together. */}}
{{- $stored := dict }}
{{- range $holder, $in := $namespaces }}
{{- $secret := lookup "v1" "Secret" $in (printf "%s-mtls-%s" $prefix $holder) }}
{{- if eq $scaler (dig "metadata" "annotations" "http.keda.sh/scaler" "" $secret) }}
{{- $_ := set $stored $holder $secret.data }}
{{- end }}
{{- end }}
{{- $authority := "" }}
{{- if lt (len $stored) (len $namespaces) }}
{{- $authority = genCA $prefix 3650 }}
{{- $caBundle = b64enc $authority.Cert }}
{{- else }}
{{- $caBundle = get $stored.scaler "ca.crt" }}
{{- end }}
{{- range $holder, $in := $namespaces }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $prefix }}-mtls-{{ $holder }}
  namespace: {{ quote $in }}
  labels:
    {{- include "rouse.labels" (list $ "scaler") | nindent 4 }}
  annotations:
    http.keda.sh/scaler: {{ $scaler }}
type: kubernetes.io/tls
data:
  {{- if $authority }}
  {{- $name := printf "%s.rouse.internal" $holder }}
  {{- $pair := genSignedCert $name nil (prepend (dig $holder list $dialled) $name) 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $pair.Cert }}
  tls.key: {{ b64enc $pair.Key }}
  {{- else }}
  {{- get $stored $holder | toYaml | nindent 2 }}
  {{- end }}
{{- end }}
{{- end }}
{{- include "rouse.apiServices" (list . $caBundle) }}
{{- end }}
