{{/*
A component's roles and bindings. It defines the rules "rouse.<component>.watchedRules", for the
namespaces that it serves, and "rouse.<component>.adminRules", for its own.
*/}}
{{- define "rouse.rights" -}}
{{- $root := first . -}}
{{- $name := include "rouse.name" . -}}
{{- $watched := include (printf "rouse.%s.watchedRules" (last .)) $root | trim -}}
{{- range $namespace := include "rouse.watched" . | splitList "," }}
{{ include "rouse.role" (dict "for" $ "name" $name "namespace" $namespace "rules" $watched) }}
{{- end }}
{{- with include (printf "rouse.%s.adminRules" (last .)) $root | trim }}
{{ include "rouse.role" (dict "for" $ "name" (printf "%s-admin" $name) "namespace" $root.Release.Namespace "rules" .) }}
{{- end }}
{{- end }}

{{/* Cluster-wide without a namespace. */}}
{{- define "rouse.role" -}}
{{- $kind := .namespace | empty | ternary "ClusterRole" "Role" -}}
{{- $metadata := dict "name" .name "labels" (include "rouse.labels" .for | fromYaml) -}}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "rouse.account" .for }}, namespace: {{ (first .for).Release.Namespace | quote }}}
{{- end }}

{{- define "rouse.clusterRegistrationRules" }}
- {apiGroups: [scalers.keda.sh], resources: [clusterexternalscalerregistrations], verbs: [list, watch]}
- {apiGroups: [scalers.keda.sh], resources: [clusterexternalscalerregistrations/status], verbs: [patch]}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
{{- end }}
