{{/*
A component's Deployment, account and disruption budget. The component defines "rouse.<component>.pod",
as YAML with the keys replicas, grace, args, env (a map), secrets (NAME or NAME/KEY,KEY by mount path) and container.
*/}}
{{- define "rouse.workload" -}}
{{- $root := first . -}}
{{- $component := last . -}}
{{- $values := get $root.Values $component -}}
{{- $placement := include "rouse.placement" . | fromJson -}}
{{- $own := include (printf "rouse.%s.pod" $component) $root | fromYaml -}}
{{- if $own.Error }}{{ fail $own.Error }}{{ end -}}
{{- $logging := get $root.Values.logging $component -}}
{{- $env := set $own.env "WATCH_NAMESPACE" (include "rouse.watched" .) -}}
{{- range $name, $value := $values.extraEnvs }}{{ $_ := set $env $name $value }}{{ end -}}
{{- $volumes := $values.extraVolumes | default list -}}
{{- $mounts := $values.extraVolumeMounts | default list -}}
{{- range $path, $secret := $own.secrets -}}
{{- $source := dict "secretName" (splitList "/" $secret | first) -}}
{{- if contains "/" $secret -}}
{{- $items := list -}}
{{- range base $secret | splitList "," }}{{ $items = append $items (dict "key" . "path" .) }}{{ end -}}
{{- $_ := set $source "items" $items -}}
{{- end -}}
{{- $volumes = append $volumes (dict "name" (base $path) "secret" $source) -}}
{{- $mounts = append $mounts (dict "name" (base $path) "mountPath" $path "readOnly" true) -}}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rouse.metadata" (append . (include "rouse.account" .)) | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rouse.metadata" (append . (include "rouse.name" .)) | nindent 2 }}
spec:
  {{- if hasKey $own "replicas" }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "rouse.deploymentSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "rouse.labels" . | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations:
        {{- range $name, $value := . }}
        {{ $name | quote }}: {{ include "rouse.text" $value }}
        {{- end }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "rouse.account" . }}
      # A Service named `keda-http-proxy` would otherwise set KEDA_HTTP_PROXY_PORT.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $own.grace }}
      securityContext: {{ include "rouse.securityContext" (list $root.Values.podSecurityContext $component) }}
      {{- range $field, $value := $placement }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      topologySpreadConstraints:
        {{- $values.topologySpreadConstraints | default (include "rouse.spread" . | fromYamlArray) | toYaml | nindent 8 }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: {{ kebabcase $component }}
          image: {{ include "rouse.image" . | quote }}
          imagePullPolicy: {{ $values.pullPolicy | default "IfNotPresent" }}
          args:
            - {{ kebabcase $component }}
            - --zap-log-level={{ $logging.level }}
            - --zap-encoder={{ $logging.format }}
            - --zap-time-encoding={{ $logging.timeEncoding }}
            {{- range $own.args }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- range $name, $value := $env }}
            {{- if and (not (kindIs "invalid" $value)) (toString $value) }}
            - {name: {{ quote $name }}, value: {{ include "rouse.text" $value }}}
            {{- end }}
            {{- end }}
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          resources: {{ $values.resources | default dict | toJson }}
          securityContext: {{ include "rouse.securityContext" (list $root.Values.securityContext $component) }}
          {{- toYaml $own.container | nindent 10 }}
{{- if $values.pdb.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "rouse.metadata" (append . (include "rouse.name" .)) | nindent 2 }}
spec:
  {{- if $values.pdb.minAvailable }}
  minAvailable: {{ $values.pdb.minAvailable }}
  {{- else }}
  maxUnavailable: {{ $values.pdb.maxUnavailable | default 0 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "rouse.selector" . | nindent 6 }}
{{- end }}
{{- end }}

{{/* The fields of a component's pod that say where it runs and how it pulls its image, as JSON. */}}
{{- define "rouse.placement" -}}
{{- $all := (first .).Values -}}
{{- $own := get $all (last .) -}}
{{- /* The add-on's values have no keys for the relay and the metrics API, so those follow the scaler. */ -}}
{{- $inherited := has (last .) (list "relay" "metricsApi") | ternary $all.scaler dict -}}
{{- $fields := dict -}}
{{- range $field := list "imagePullSecrets" "priorityClassName" "tolerations" "nodeSelector" -}}
{{- with get $own $field | default (get $inherited $field) }}{{ $_ := set $fields $field . }}{{ end -}}
{{- end -}}
{{- $nodeSelector := merge dict ($fields.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") -}}
{{- $affinity := $own.affinity | default dict | deepCopy -}}
{{- if not (or $affinity.nodeAffinity (hasKey $nodeSelector "kubernetes.io/arch")) -}}
{{- $published := dict "key" "kubernetes.io/arch" "operator" "In" "values" (list "amd64" "arm64") -}}
{{- $required := dict "nodeSelectorTerms" (list (dict "matchExpressions" (list $published))) -}}
{{- $_ := set $affinity "nodeAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" $required) -}}
{{- end -}}
{{- $_ := set $fields "nodeSelector" $nodeSelector -}}
{{- with $affinity }}{{ $_ := set $fields "affinity" . }}{{ end -}}
{{ toJson $fields }}
{{- end }}

{{/* A quoted string. `quote` alone would write a million as 1e+06. */}}
{{- define "rouse.text" -}}
{{ kindIs "string" . | ternary . (toJson .) | toJson }}
{{- end }}

{{/* Takes (list context component). */}}
{{- define "rouse.securityContext" -}}
{{- $all := first . | default dict -}}
{{ get $all (last .) | default (omit $all "interceptor" "scaler" "operator" "relay" "metricsApi") | toJson }}
{{- end }}

{{- define "rouse.spread" -}}
{{- range $key := list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
- topologyKey: {{ $key }}
  maxSkew: 1
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels:
      {{- include "rouse.selector" $ | nindent 6 }}
{{- end }}
{{- end }}
