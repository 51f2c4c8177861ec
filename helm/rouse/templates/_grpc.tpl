{{/* What the components that KEDA calls have in common. */}}

{{- define "rouse.grpcContainer" -}}
{{- $port := (get (first .).Values (last .)).grpcPort -}}
ports:
  - {name: grpc, containerPort: {{ $port }}}
  {{- if eq (last .) "metricsApi" }}
  - {name: https, containerPort: {{ (first .).Values.metricsApi.port }}}
  {{- end }}
  {{- with include "rouse.metricsPort" . }}
  - {name: metrics, containerPort: {{ . }}}
  {{- end }}
readinessProbe:
  grpc: {port: {{ $port }}, service: readiness}
  periodSeconds: 2
  timeoutSeconds: 2
# KEDA sets no deadline on its calls, so only a restart frees it from a frozen pod.
livenessProbe:
  grpc: {port: {{ $port }}, service: liveness}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* Takes (list $ component name). */}}
{{- define "rouse.grpcService" -}}
{{- $root := first . -}}
{{- $self := initial . -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "rouse.metadata" . | nindent 2 }}
  {{- if eq (last $self) "scaler" }}
  # For the webhook, which may be another install's.
  annotations:
    http.keda.sh/serves: {{ include "rouse.watched" $self | quote }}
    {{- if $root.Values.mtls.enabled }}
    http.keda.sh/authentication: {{ include "rouse.prefix" $root }}-mtls
    {{- end }}
  {{- end }}
spec:
  selector:
    {{- include "rouse.selector" $self | nindent 4 }}
  ports:
    - {name: grpc, port: {{ (get $root.Values (last $self)).grpcPort }}, targetPort: grpc}
    {{- with include "rouse.metricsPort" $self }}
    - {name: metrics, port: {{ . }}, targetPort: metrics}
    {{- end }}
{{- end }}

{{/* A NetworkPolicy's rule. */}}
{{- define "rouse.fromKeda" }}
{{- $root := first . }}
{{- $namespaces := list (include "rouse.kedaNamespace" $root) }}
{{- /* Where nothing corrects a wrong guess, the release's own namespace is the next most likely. */}}
{{- if not (or $root.Values.keda.namespace (include "rouse.findsKeda" $root)) }}
{{- $namespaces = append $namespaces $root.Release.Namespace | uniq }}
{{- end }}
- ports:
    - port: {{ (get $root.Values (last .)).grpcPort }}
    - port: {{ include "rouse.meshPort" $root }}
  from:
    {{- range $namespaces }}
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
      podSelector:
        matchLabels: {{ toJson $root.Values.keda.podLabels }}
    {{- end }}
{{- end }}
