{{/* Takes (list $ caBundle). mutual-tls.yaml includes it, since it knows the authority. The operator writes one that is left out. */}}
{{- define "rouse.apiServices" -}}
{{- $root := first . -}}
{{- $self := list $root "metricsApi" -}}
{{- $service := dict "name" (include "rouse.name" $self) "namespace" $root.Release.Namespace -}}
{{- range $api, $version := dict "external" "v1beta1" "custom" "v1beta2" }}
{{- if (get $root.Values.metricsApi $api).enabled }}
{{- $group := printf "%s.metrics.k8s.io" $api }}
{{- /* HPAs use one version of a group, so another's APIService for any version would lose its queries. */}}
{{- range (lookup "apiregistration.k8s.io/v1" "APIService" "" "").items }}
{{- $owner := pick (.spec.service | default dict) "name" "namespace" }}
{{- if and (eq .spec.group $group) (not (deepEqual $owner $service)) }}
{{- fail (printf "APIService %s belongs to Service %v/%v, and Rouse never takes one over. Turn metricsApi.%s.enabled off, or see docs/hpa-metrics.md for ways to share the cluster." .metadata.name $owner.namespace $owner.name $api) }}
{{- end }}
{{- end }}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: {{ $version }}.{{ $group }}
  labels:
    {{- include "rouse.labels" $self | nindent 4 }}
  annotations: {{ toJson $root.Values.metricsApi.apiService.annotations }}
spec:
  group: {{ $group }}
  version: {{ $version }}
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {{ toJson $service }}
  {{- with last $ }}
  caBundle: {{ . }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
