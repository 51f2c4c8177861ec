{{- /* `helm template` knows no kinds, and so leaves this out. A tool that applied it as a plain Job would stop the operator. */ -}}
{{- if and .Values.operator.replicas (.Capabilities.APIVersions.Has "batch/v1/Job") -}}
{{- $self := list . "operator" -}}
{{- $hook := list . "uninstall" -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "rouse.metadata" (append $hook (printf "%s-uninstall" (include "rouse.prefix" .))) | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        {{- include "rouse.labels" $hook | nindent 8 }}
      annotations:
        # A mesh's sidecar would keep the Job from ending.
        sidecar.istio.io/inject: "false"
        linkerd.io/inject: disabled
    spec:
      restartPolicy: Never
      serviceAccountName: {{ include "rouse.account" $self }}
      enableServiceLinks: false
      securityContext: {{ include "rouse.securityContext" (list .Values.podSecurityContext "operator") }}
      {{- range $field, $value := include "rouse.placement" $self | fromJson }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      containers:
        - name: uninstall
          image: {{ include "rouse.image" $self | quote }}
          imagePullPolicy: {{ .Values.operator.pullPolicy | default "IfNotPresent" }}
          args:
            - before-uninstall
            - {{ include "rouse.name" $self }}
            {{- with include "rouse.watched" $self }}
            - --namespaces={{ . }}
            {{- end }}
            {{- if include "rouse.attaches" . }}
            - --attaches
            {{- end }}
          resources: {{ .Values.operator.resources | default dict | toJson }}
          securityContext: {{ include "rouse.securityContext" (list .Values.securityContext "operator") }}
{{- end }}
