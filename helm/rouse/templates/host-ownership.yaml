{{- $rules := .Values.hostOwnership -}}
{{- if $rules.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rouse.metadata" (list . "interceptor" (include "rouse.hostOwnership" .)) | nindent 2 }}
data:
  allowCatchAlls: {{ quote $rules.allowCatchAlls }}
  allowUnlistedNamespaces: {{ quote $rules.allowUnlistedNamespaces }}
  {{- range $namespace, $hosts := $rules.namespaces }}
  {{ quote $namespace }}: {{ join " " $hosts | quote }}
  {{- end }}
{{- else if or $rules.namespaces (not $rules.allowCatchAlls) (not $rules.allowUnlistedNamespaces) -}}
{{- fail "hostOwnership has rules, but they would not be enforced. Set hostOwnership.enabled to true, or remove them." -}}
{{- end }}
