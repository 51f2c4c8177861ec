{{/* Templates that are about one component take (list $ "interceptor"), "scaler", "operator", "relay" or "metricsApi". */}}

{{- define "rouse.prefix" -}}
{{ .Values.fullnameOverride | default "keda-add-ons-http" }}
{{- end }}

{{/* Of the component's Deployment and disruption budget, and the start of its roles'. */}}
{{- define "rouse.name" -}}
{{- $suffixes := dict "interceptor" "interceptor" "scaler" "external-scaler" "operator" "controller-manager" "relay" "relay" "metricsApi" "metrics-api" -}}
{{ include "rouse.prefix" (first .) }}-{{ get $suffixes (last .) }}
{{- end }}

{{- define "rouse.account" -}}
{{ eq (last .) "operator" | ternary (include "rouse.prefix" (first .)) (include "rouse.name" .) }}
{{- end }}

{{- define "rouse.proxyService" -}}
{{ include "rouse.prefix" . }}-{{ .Values.interceptor.proxy.service }}
{{- end }}

{{- define "rouse.adminService" -}}
{{ include "rouse.prefix" . }}-{{ .Values.interceptor.admin.service }}
{{- end }}

{{- define "rouse.scalerService" -}}
{{ include "rouse.prefix" . }}-{{ .Values.scaler.service }}
{{- end }}

{{- define "rouse.lease" -}}
{{- $prefix := include "rouse.prefix" . -}}
{{ eq $prefix "keda-add-ons-http" | ternary "http-add-on.keda.sh" $prefix }}
{{- end }}

{{/* Empty while host ownership is off. */}}
{{- define "rouse.hostOwnership" -}}
{{ if .Values.hostOwnership.enabled }}{{ include "rouse.prefix" . }}-host-ownership{{ end }}
{{- end }}

{{/* The pods of every chart of the add-on have these labels, so they keep their traffic while this chart replaces them. */}}
{{- define "rouse.selector" -}}
app.kubernetes.io/component: {{ last . | kebabcase }}
app.kubernetes.io/part-of: keda-add-ons-http
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* A Deployment's selector cannot change, and the add-on's charts before 0.11 had no name in theirs. */}}
{{- define "rouse.deploymentSelector" -}}
{{- $live := lookup "apps/v1" "Deployment" (first .).Release.Namespace (include "rouse.name" .) -}}
{{- $selector := include "rouse.selector" . | fromYaml -}}
{{- if not (deepEqual $selector (dig "spec" "selector" "matchLabels" dict $live)) -}}
{{- $_ := set $selector "app.kubernetes.io/name" "http-add-on" -}}
{{- end -}}
{{ toYaml $selector }}
{{- end }}

{{- define "rouse.labels" -}}
{{- $root := first . -}}
{{- $chart := printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" -}}
{{- $versions := dict "app.kubernetes.io/version" $root.Chart.AppVersion "helm.sh/chart" $chart -}}
{{- $name := dict "app.kubernetes.io/name" "http-add-on" -}}
{{ merge (include "rouse.selector" . | fromYaml) $name $root.Values.additionalLabels $versions | toYaml }}
{{- end }}

{{/* Takes (list $ component name). */}}
{{- define "rouse.metadata" -}}
name: {{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "rouse.labels" (initial .) | nindent 2 }}
{{- end }}
