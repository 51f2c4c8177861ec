{{- $self := list . "interceptor" -}}
{{- $values := .Values.interceptor -}}
{{- if include "rouse.scalesInterceptors" . -}}
{{- if gt (int $values.replicas.min) (int $values.replicas.max) -}}
{{- fail "interceptor.replicas.min must not exceed interceptor.replicas.max" -}}
{{- end -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "rouse.metadata" (append $self (include "rouse.name" $self)) | nindent 2 }}
spec:
  scaleTargetRef: {kind: Deployment, name: {{ include "rouse.name" $self }}}
  minReplicaCount: {{ $values.replicas.min }}
  maxReplicaCount: {{ $values.replicas.max }}
  triggers:
    - type: external
      metadata:
        scalerAddress: {{ include "rouse.scalerService" . }}.{{ .Release.Namespace }}:{{ .Values.scaler.grpcPort }}
        interceptorTargetPendingRequests: {{ include "rouse.text" .Values.scaler.pendingRequestsInterceptor }}
      {{- if .Values.mtls.enabled }}
        enableTLS: "true"
      authenticationRef: {kind: ClusterTriggerAuthentication, name: {{ include "rouse.prefix" . }}-mtls}
      {{- end }}
{{- end }}
