apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rouse.metadata" (list . "interceptor" (printf "%s-host-sharing" (include "rouse.prefix" .))) | nindent 2 }}
    http.keda.sh/record-of: {{ include "rouse.prefix" . }}
data:
  firstClaim: {{ include "rouse.enforcesClaims" . | default "false" | quote }}
  sharedHosts: {{ join " " .Values.hostOwnership.sharedHosts | quote }}
  # By this, `rouse explain` tells which install serves a namespace.
  watchNamespace: {{ include "rouse.watched" (list . "interceptor") | quote }}
