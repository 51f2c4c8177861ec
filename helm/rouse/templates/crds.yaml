{{- /* Templates, because Helm never upgrades what is in crds/. Deleting one would delete every route. */ -}}
{{- if .Values.crds.install }}
{{- range .Files.Get "files/crds.yaml" | splitList "\n---\n" }}
{{- $definition := fromYaml . }}
{{- $_ := set $definition.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false") }}
---
{{ toYaml $definition }}
{{- end }}
{{- end }}
