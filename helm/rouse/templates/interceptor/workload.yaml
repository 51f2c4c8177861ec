{{- define "rouse.interceptor.pod" -}}
{{- $self := list . "interceptor" -}}
{{- $values := .Values.interceptor -}}
{{- $tls := $values.tls -}}
{{- if not (include "rouse.scalesInterceptors" .) }}
replicas: {{ $values.replicas.min }}
{{- end }}
grace: {{ $values.terminationGracePeriodSeconds }}
env:
  KEDA_HTTP_PROXY_PORT: {{ $values.proxy.port }}
  KEDA_HTTP_ADMIN_PORT: {{ $values.admin.port }}
  KEDA_HTTP_HOST_OWNERSHIP_CONFIG_MAP: {{ include "rouse.hostOwnership" . }}
  KEDA_HTTP_TENANT_RECORDS: {{ include "rouse.prefix" . }}
  KEDA_HTTP_READINESS_TIMEOUT: {{ $values.readinessTimeout | toString | default $values.replicas.waitTimeout | toJson }}
  KEDA_HTTP_REQUEST_TIMEOUT: {{ toJson $values.requestTimeout }}
  KEDA_HTTP_RESPONSE_HEADER_TIMEOUT: {{ toJson $values.responseHeaderTimeout }}
  KEDA_HTTP_CONNECT_TIMEOUT: {{ toJson $values.tcpConnectTimeout }}
  KEDA_HTTP_MAX_IDLE_CONNS: {{ toJson $values.maxIdleConns }}
  KEDA_HTTP_MAX_IDLE_CONNS_PER_HOST: {{ toJson $values.maxIdleConnsPerHost }}
  KEDA_HTTP_DIRECT_POD_ROUTING: {{ toJson $values.directPodRouting }}
  KEDA_HTTP_EARLY_RELEASE: {{ toJson $values.earlyRelease }}
  KEDA_HTTP_ALLOWED_DESTINATIONS: {{ join "," $values.allowedDestinations | quote }}
  KEDA_HTTP_TRUSTED_PROXIES: {{ join "," $values.trustedProxies | quote }}
  KEDA_HTTP_PROXY_PROTOCOL: {{ toJson $values.proxyProtocol }}
  KEDA_HTTP_COLD_START_MAX_PENDING_REQUESTS: {{ toJson $values.coldStart.maxPendingRequests }}
  KEDA_HTTP_SHUTDOWN_DELAY: {{ toJson $values.shutdownDelay }}
  KEDA_HTTP_DRAIN_TIMEOUT: {{ include "rouse.drainTimeout" . | quote }}
  {{- /* The add-on's older, snake_case spellings win, as they do there. */}}
  {{- if $tls.enabled }}
  KEDA_HTTP_PROXY_TLS_ENABLED: true
  KEDA_HTTP_PROXY_TLS_PORT: {{ $tls.port }}
  KEDA_HTTP_PROXY_TLS_CERT_PATH: {{ dig "cert_path" $tls.certPath $tls | toJson }}
  KEDA_HTTP_PROXY_TLS_KEY_PATH: {{ dig "key_path" $tls.keyPath $tls | toJson }}
  {{- end }}
  KEDA_HTTP_TLS_SKIP_VERIFY: {{ dig "skip_verify" $tls.skipVerify $tls | default "" | toJson }}
  KEDA_HTTP_TLS_MIN_VERSION: {{ toJson $tls.minVersion }}
  KEDA_HTTP_TLS_MAX_VERSION: {{ toJson $tls.maxVersion }}
  KEDA_HTTP_TLS_CIPHER_SUITES: {{ toJson $tls.cipherSuites }}
  KEDA_HTTP_TLS_CURVE_PREFERENCES: {{ toJson $tls.curvePreferences }}
  KEDA_HTTP_TLS_CA_DIRS: {{ join "," $tls.caDirs | toJson }}
  {{- include "rouse.dataPathVariables" $self | nindent 2 }}
secrets:
  {{- if $tls.enabled }}
  /certs: {{ dig "cert_secret" $tls.certSecret $tls | toJson }}
  {{- end }}
  {{- if .Values.mtls.enabled }}
  /mtls: {{ include "rouse.certificateVolume" (list . "interceptor") }}
  {{- end }}
container:
  ports:
    - {name: proxy, containerPort: {{ $values.proxy.port }}}
    - {name: admin, containerPort: {{ $values.admin.port }}}
    {{- if $tls.enabled }}
    - {name: proxy-tls, containerPort: {{ $tls.port }}}
    {{- end }}
    {{- with include "rouse.metricsPort" $self }}
    - {name: metrics, containerPort: {{ . }}}
    {{- end }}
  readinessProbe:
    httpGet: {path: /readyz, port: admin}
    periodSeconds: 2
    timeoutSeconds: 2
  # Patient, since a restart loses every held request.
  livenessProbe:
    httpGet: {path: /livez, port: admin}
    timeoutSeconds: 5
    failureThreshold: 6
{{- end }}

{{- define "rouse.interceptor.watchedRules" }}
- {apiGroups: [http.keda.sh], resources: [httpscaledobjects, interceptorroutes], verbs: [list, watch]}
- {apiGroups: [""], resources: [services, configmaps], verbs: [list, watch]}
{{- if .Values.interceptor.earlyRelease }}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
{{- end }}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
{{- end }}

{{- define "rouse.interceptor.adminRules" }}
{{- if include "rouse.watched" (list . "interceptor") }}
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
{{- else }}
- {apiGroups: [http.keda.sh], resources: [httpscalingcomponents], verbs: [list, watch]}
{{- end }}
{{- end }}

{{- include "rouse.workload" (list . "interceptor") }}
{{ include "rouse.rights" (list . "interceptor") }}
