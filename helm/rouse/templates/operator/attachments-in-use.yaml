{{- /* Their endpoints would go with the operator's role, and nothing would restore their selectors. */ -}}
{{- if and .Release.IsUpgrade (not (include "rouse.attaches" .)) -}}
{{- range (lookup "v1" "ConfigMap" .Release.Namespace "").items -}}
{{- $prefix := printf "%s-attached." (include "rouse.prefix" $) -}}
{{- if hasPrefix $prefix .metadata.name -}}
{{- fail (printf "These values turn attaching off, but namespace %s has attached Services. First run `rouse detach -A`, and allow it 15 seconds." (trimPrefix $prefix .metadata.name)) -}}
{{- end -}}
{{- end -}}
{{- end -}}
