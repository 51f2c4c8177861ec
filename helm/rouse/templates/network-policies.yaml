{{- /* Takes (list $ component). The pods of this component in every tenant's fleet. */ -}}
{{- define "rouse.fleetSelector" -}}
matchLabels: {app.kubernetes.io/component: {{ last . }}}
matchExpressions:
  - {key: http.keda.sh/fleet, operator: Exists}
{{- end }}

{{- /* Istio's ambient mode carries all traffic between pods on this port. Nothing listens there without it. */ -}}
{{- define "rouse.meshPort" }}15008{{ end }}

{{- /* Takes (list $ component). These rules let a pod work in Istio's ambient mode. */ -}}
{{- define "rouse.ambientIngress" -}}
{{- $values := (first .).Values -}}
# The kubelet's probes come from these addresses, which no pod can have.
- ports:
    - port: {{ eq (last .) "interceptor" | ternary $values.interceptor.admin.port (get $values (last .)).grpcPort }}
  from:
    - ipBlock: {cidr: 169.254.7.127/32}
    - ipBlock: {cidr: "fd16:9254:7127:1337:ffff:ffff:ffff:ffff/128"}
{{- /* The mesh's port leads to every other, so it is open to all only where those ask for a certificate. */}}
{{- if or (has (last .) (list "relay" "metricsApi")) (and $values.mtls.enabled (not $values.mtls.permissive)) }}
- ports:
    - port: {{ include "rouse.meshPort" . }}
{{- end }}
{{- end }}

{{- define "rouse.interceptor.ingress" }}
- ports:
    - port: {{ .Values.interceptor.proxy.port }}
    {{- if .Values.interceptor.tls.enabled }}
    - port: {{ .Values.interceptor.tls.port }}
    {{- end }}
    {{- if .Values.ingressServices.enabled }}
    - port: {{ include "rouse.namespacePort" (list . "first") }}
      endPort: {{ include "rouse.namespacePort" (list . "last") }}
    {{- end }}
- ports:
    - port: {{ .Values.interceptor.admin.port }}
    - port: {{ include "rouse.meshPort" . }}
  from:
    - podSelector:
        matchLabels:
          {{- include "rouse.selector" (list . "scaler") | nindent 10 }}
    {{- if include "rouse.collects" . }}
    - podSelector:
        matchLabels:
          {{- include "rouse.selector" (list . "metricsApi") | nindent 10 }}
    {{- end }}
    {{- if include "rouse.attaches" . }}
    - podSelector:
        matchLabels:
          {{- include "rouse.selector" (list . "operator") | nindent 10 }}
    {{- end }}
    {{- if include "rouse.runsFleets" . }}
    - podSelector:
        {{- include "rouse.fleetSelector" (list . "scaler") | nindent 8 }}
    {{- end }}
{{- end }}

{{- define "rouse.scaler.ingress" }}{{ include "rouse.fromKeda" (list . "scaler") }}{{ end }}
{{- define "rouse.relay.ingress" }}{{ include "rouse.fromKeda" (list . "relay") }}{{ end }}

{{- define "rouse.metricsApi.ingress" }}
{{- include "rouse.fromKeda" (list . "metricsApi") }}
{{- /* No selector matches the API server. It proves itself by certificate. */}}
- ports:
    - port: {{ .Values.metricsApi.port }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- range $component := without (include "rouse.components" . | splitList ",") "operator" }}
{{- $self := list $ $component }}
{{- $name := include "rouse.name" $self }}
{{- $selectors := dict $name (dict "matchLabels" (include "rouse.selector" $self | fromYaml)) }}
{{- if and (include "rouse.runsFleets" $) (has $component (list "interceptor" "scaler")) }}
{{- $_ := set $selectors (printf "%s-fleets" $name) (include "rouse.fleetSelector" $self | fromYaml) }}
{{- end }}
{{- range $name, $selector := $selectors }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "rouse.metadata" (append $self $name) | nindent 2 }}
spec:
  podSelector:
    {{- toYaml $selector | nindent 4 }}
  policyTypes: [Ingress]
  ingress:
    {{- include (printf "rouse.%s.ingress" $component) $ | trim | nindent 4 }}
    {{- include "rouse.ambientIngress" $self | nindent 4 }}
    {{- with include "rouse.metricsPort" $self }}
    - ports:
        - port: {{ . }}
      {{- if eq $component "interceptor" }}
      {{- /* These metrics name every route. A tenant can copy a pod's labels, but not a namespace's name. */}}
      {{- $usual := list $.Release.Namespace "kube-system" "monitoring" "openshift-monitoring" "openshift-user-workload-monitoring" }}
      from:
        {{- range concat $usual ($.Values.networkPolicy.metricsFrom | default list) | uniq }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
        {{- end }}
      {{- end }}
    {{- end }}
    {{- with $.Values.networkPolicy.extraIngress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- if and (ne $component "interceptor") (include "rouse.findsKeda" $) }}
---
# The operator writes this policy's rule, once it has found KEDA's pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "rouse.metadata" (append $self (printf "%s-keda" $name)) | nindent 2 }}
    http.keda.sh/admits-keda: {{ include "rouse.prefix" $ }}
  annotations:
    http.keda.sh/keda-port: "{{ (get $.Values $component).grpcPort | int }},{{ include "rouse.meshPort" $ }}"
spec:
  podSelector:
    {{- toYaml $selector | nindent 4 }}
  policyTypes: [Ingress]
{{- end }}
{{- end }}
{{- end }}
{{- end }}
