{{- if include "rouse.usesCertificates" . -}}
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
{{- $certificates := include "rouse.certificates" . | fromYaml }}
{{- $scaler := printf "%s.%s" (include "rouse.scalerService" .) .Release.Namespace }}
{{- $live := dict }}
{{- $isComplete := true }}
{{- range $holder, $secret := $certificates }}
{{- $_ := set $live $holder (lookup "v1" "Secret" $secret.namespace $secret.name) }}
{{- $isForThisScaler := eq $scaler (dig $holder "metadata" "annotations" "http.keda.sh/scaler" "" $live) }}
{{- $isComplete = and $isComplete $isForThisScaler (dig $holder "data" "tls.crt" "" $live) }}
{{- end }}
{{- /* Without an operator Helm makes them. It keeps no key for the authority, so it reuses or replaces them all. */}}
{{- $byOperator := include "rouse.operatorIssues" . }}
{{- $operatorsKey := dig "data" "ca.key" "" (lookup "v1" "Secret" .Release.Namespace (printf "%s-mtls-authority" $prefix)) }}
{{- $authority := "" }}
{{- if not (or $byOperator $isComplete) }}{{ $authority = genCA $prefix 3650 }}{{ end }}
{{- range $holder, $secret := $certificates }}
{{- $type := dig $holder "type" "Opaque" $live }}
{{- $data := dict }}
{{- if $authority }}
{{- $pair := genSignedCert (first $secret.dnsNames) nil $secret.dnsNames 3650 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- else if or (not $byOperator) (not $operatorsKey) (ne $type "Opaque") }}
{{- /* Helm would remove what it has made and no longer renders. A Secret of type TLS cannot be emptied at all. */}}
{{- $data = dig $holder "data" dict $live }}
{{- end }}
{{- if eq $holder "scaler" }}{{ $caBundle = get $data "ca.crt" }}{{ end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret.name }}
  namespace: {{ quote $secret.namespace }}
  labels:
    {{- include "rouse.labels" (list $ "scaler") | nindent 4 }}
  annotations:
    http.keda.sh/scaler: {{ $scaler }}
    http.keda.sh/dns-names: {{ join "," $secret.dnsNames | quote }}
type: {{ $type }}
{{- with $data }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- include "rouse.apiServices" (list . $caBundle) }}
{{- end }}
