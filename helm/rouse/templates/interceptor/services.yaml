{{- $self := list . "interceptor" -}}
{{- $values := .Values.interceptor -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "rouse.metadata" (append $self (include "rouse.proxyService" .)) | nindent 2 }}
spec:
  selector:
    {{- include "rouse.selector" $self | nindent 4 }}
  ports:
    - name: proxy
      port: {{ $values.proxy.port }}
      targetPort: proxy
      {{- with $values.proxy.appProtocol }}
      appProtocol: {{ quote . }}
      {{- end }}
    {{- if $values.tls.enabled }}
    - name: proxy-tls
      port: {{ $values.tls.port }}
      targetPort: proxy-tls
      {{- with $values.tls.appProtocol | default $values.proxy.appProtocol }}
      appProtocol: {{ quote . }}
      {{- end }}
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "rouse.metadata" (append $self (include "rouse.adminService" .)) | nindent 2 }}
spec:
  selector:
    {{- include "rouse.selector" $self | nindent 4 }}
  ports:
    - name: admin
      port: {{ $values.admin.port }}
      targetPort: admin
      {{- with $values.admin.appProtocol }}
      appProtocol: {{ quote . }}
      {{- end }}
{{- with include "rouse.metricsPort" $self }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "rouse.metadata" (append $self (printf "%s-metrics" (include "rouse.name" $self))) | nindent 2 }}
spec:
  selector:
    {{- include "rouse.selector" $self | nindent 4 }}
  ports:
    - {name: metrics, port: {{ . }}, targetPort: metrics}
{{- end }}
