{{- $components := list
  (list "interceptor" "interceptor" (dict "proxy" 8080 "admin" 9090))
  (list "scaler" "external-scaler" (dict "grpc" 9090))
  (list "operator" "controller-manager" dict) }}
{{- range $components }}
{{- $component := index . 0 }}
{{- $name := printf "%s-%s" $.Chart.Name (index . 1) }}
{{- $ports := index . 2 }}
{{- $labels := dict
  "app.kubernetes.io/component" $component
  "app.kubernetes.io/part-of" $.Chart.Name
  "app.kubernetes.io/instance" $.Release.Name
  "app.kubernetes.io/managed-by" $.Release.Service }}
{{- if semverCompare ">=0.11" $.Chart.Version }}{{ $_ := set $labels "app.kubernetes.io/name" "http-add-on" }}{{ end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $.Release.Name }}-{{ $component }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}}
spec:
  {{- if ne $component "interceptor" }}
  replicas: 1
  {{- end }}
  selector: {matchLabels: {{ toJson $labels }}}
  template:
    metadata: {labels: {{ toJson $labels }}}
    spec:
      serviceAccountName: {{ $name }}
      containers:
        - name: {{ $name }}
          {{- /* The test does the operator's work itself. */}}
          image: {{ eq $component "operator" | ternary "rouse-testkit" "rouse" }}
          args: [{{ eq $component "operator" | ternary "app" $component }}]
          env:
            - {name: APP_NAME, value: idle}
            - {name: KEDA_HTTP_PROXY_PORT, value: "8080"}
            - {name: KEDA_HTTP_ADMIN_PORT, value: "9090"}
            - {name: KEDA_HTTP_SCALER_PORT, value: "9090"}
            - {name: KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE, value: {{ $.Release.Namespace }}}
            - {name: KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE, value: {{ $.Chart.Name }}-interceptor-admin}
            - {name: KEDA_HTTP_SCALER_TARGET_ADMIN_PORT, value: "9090"}
          {{- with $ports }}
          readinessProbe: {tcpSocket: {port: {{ .proxy | default .grpc }}}}
          ports:
            {{- range $port, $number := . }}
            - {name: {{ $port }}, containerPort: {{ $number }}}
            {{- end }}
          {{- end }}
{{- range $port, $number := $ports }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}{{ if ne $port "grpc" }}-{{ $port }}{{ end }}}
spec:
  selector: {{ toJson $labels }}
  ports: [{name: {{ $port }}, port: {{ $number }}, targetPort: {{ $port }}}]
{{- end }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: {{ .Chart.Name }}-interceptor}
spec:
  scaleTargetRef: {kind: Deployment, name: {{ .Chart.Name }}-interceptor}
  minReplicaCount: 2
  maxReplicaCount: 2
  pollingInterval: 1
  triggers:
    - type: external
      metadata:
        scalerAddress: {{ .Chart.Name }}-external-scaler.{{ .Release.Namespace }}:9090
        interceptorTargetPendingRequests: "200"
