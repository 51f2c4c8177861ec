{{- if include "rouse.operatorIssues" . -}}
{{- $self := list . "operator" -}}
{{- $authority := printf "%s-mtls-authority" (include "rouse.prefix" .) -}}
# The operator keeps its certificate authority in this Secret, and an upgrade leaves what it wrote alone.
apiVersion: v1
kind: Secret
metadata:
  {{- include "rouse.metadata" (append $self $authority) | nindent 2 }}
{{- $secretsIn := dict .Release.Namespace (list $authority) }}
{{- range include "rouse.certificates" . | fromYaml }}
{{- $_ := set $secretsIn .namespace (append (dig .namespace list $secretsIn) .name) }}
{{- end }}
{{- $name := printf "%s-%s-certificates" .Release.Namespace (include "rouse.name" $self) }}
{{- range $namespace, $secrets := $secretsIn }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" $secrets "verbs" (list "list" "watch" "update") }}
{{ include "rouse.role" (dict "for" $self "name" $name "namespace" $namespace "rules" (list $rule | toYaml)) }}
{{- end }}
{{- with include "rouse.apiServiceNames" . }}
{{- $rule := dict "apiGroups" (list "apiregistration.k8s.io") "resources" (list "apiservices") "resourceNames" (splitList "," .) "verbs" (list "list" "watch" "patch") }}
{{ include "rouse.role" (dict "for" $self "name" $name "namespace" "" "rules" (list $rule | toYaml)) }}
{{- end }}
{{- end }}
