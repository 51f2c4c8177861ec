{{- /* Their pods would run on, with no operator and no NetworkPolicy. */ -}}
{{- $kind := "http.keda.sh/v1alpha1/HTTPScalingComponents" -}}
{{- if and .Release.IsUpgrade (not .Values.fleets.enabled) (.Capabilities.APIVersions.Has $kind) (not .Values.watchNamespace) -}}
{{- range (lookup (dir $kind) (base $kind) .Release.Namespace "").items -}}
{{- if dig "status" "phase" "" . -}}
{{- fail (printf "fleets.enabled is false, but a fleet is running. First delete HTTPScalingComponents %s." .metadata.name) -}}
{{- end -}}
{{- end -}}
{{- end -}}
