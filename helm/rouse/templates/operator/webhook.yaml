{{- if include "rouse.hasWebhook" . -}}
{{- $self := list . "operator" -}}
{{- $name := printf "%s-webhook" (include "rouse.prefix" .) -}}
# Empty, and so is the Secret. The operator fills them in, and an upgrade leaves what it wrote alone.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "rouse.labels" $self | nindent 4 }}
---
{{- with .Values.registrations.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "rouse.metadata" (append $self $name) | nindent 2 }}
spec:
  secretName: {{ $name }}
  dnsNames: [{{ $name }}.{{ $.Release.Namespace }}.svc]
  issuerRef: {{ toJson . }}
{{- else }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "rouse.metadata" (append $self $name) | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "rouse.metadata" (append $self $name) | nindent 2 }}
spec:
  selector:
    {{- include "rouse.selector" $self | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
{{- $rule := "- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [%s], verbs: [list, watch, patch]}" }}
{{ include "rouse.role" (dict "for" $self "name" $name "namespace" "" "rules" (printf $rule $name)) }}
{{- end }}
