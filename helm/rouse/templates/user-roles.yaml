{{- if .Values.rbac.aggregateToDefaultRoles }}
{{- /* Not HTTPScalingComponents: whoever writes one chooses an image to run in the admin namespace. */}}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  labels:
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    {{- include "rouse.labels" (list $ "operator") | nindent 4 }}
rules:
  - {apiGroups: [http.keda.sh], resources: [httpscaledobjects, interceptorroutes], verbs: [{{ $verbs }}]}
  - {apiGroups: [scalers.keda.sh], resources: [externalscalerregistrations], verbs: [{{ $verbs }}]}
  - {apiGroups: [duck.keda.sh], resources: [scaleadapters, scaleadapters/scale], verbs: [{{ $verbs }}]}
{{- end }}
{{- end }}
