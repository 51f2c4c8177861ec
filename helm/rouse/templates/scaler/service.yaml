{{- $self := list . "scaler" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "rouse.metadata" (append $self (include "rouse.scalerService" .)) | nindent 2 }}
spec:
  selector:
    {{- include "rouse.selector" $self | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.scaler.grpcPort }}, targetPort: grpc}
    {{- with include "rouse.metricsPort" $self }}
    - {name: metrics, port: {{ . }}, targetPort: metrics}
    {{- end }}
