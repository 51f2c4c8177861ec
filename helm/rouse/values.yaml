# The KEDA HTTP add-on's values keep their names and meanings.

# Starts the name of every object. Empty gives the add-on's, `keda-add-ons-http`. Installs that
# share a namespace each need their own.
fullnameOverride: ""
# Namespaces to serve, as a list or separated by commas. The components then get Roles only.
# Empty serves the cluster.
watchNamespace: ""
# For every object and pod.
additionalLabels: {}

crds:
  # Installs and upgrades the CRDs, and keeps them on uninstall. True in one release per cluster.
  install: true

images:
  # One image holds every component.
  repository: rouse
  # The chart's version if empty.
  tag: ""
  # Another repository for one component.
  interceptor: ""
  scaler: ""
  operator: ""

keda:
  # False for a cluster without KEDA. Plain HPAs can then scale on `metricsApi`, but nothing wakes an app.
  enabled: true
  # Where KEDA runs. If empty, Helm looks that up, and takes `keda` where it cannot. With `watchNamespace`, it looks
  # only in the release's namespace. A cluster-wide operator also finds KEDA's pods at run time, and admits them through the NetworkPolicies.
  namespace: ""
  # The labels of its operator's pods.
  podLabels:
    app: keda-operator
  # Its ServiceAccount. A route says so if that may not scale its workload.
  serviceAccount: keda-operator

attach:
  # Lets the label `http.keda.sh/sleep` put Rouse behind users' Services. True in one release per cluster. Null means
  # true for a cluster-wide release that installs the CRDs.
  enabled: null
  # Each port of an attached Service gets one of these on the interceptors' pods.
  ports: {first: 10000, last: 14999}

hostOwnership:
  # Gives each host or wildcard to the namespace that claims it first. The operator records the claims, so
  # this needs one that sees every namespace that the interceptors serve.
  firstClaim: true
  # Hosts and wildcards that any namespace may claim all the same. `*` stands for rules without hosts.
  sharedHosts: []
  # Enforces the three values below, which win over claims.
  enabled: false
  # Hosts that each namespace may claim, such as `shop: [shop.example.com, "*.shop.example.com"]`.
  namespaces: {}
  # Whether other namespaces may claim hosts that are not listed.
  allowUnlistedNamespaces: true
  # Whether they may have rules that match every host.
  allowCatchAlls: true

fleets:
  # Lets the operator run a fleet for each HTTPScalingComponents. Needs a cluster-wide operator.
  enabled: true

ingressServices:
  # Lets the operator write the Services and EndpointSlices that routes ask for.
  enabled: true
  # Each namespace that has such a Service gets two of these ports on the interceptors' pods.
  ports: {first: 20000, last: 29999}

# The operator's rights to the kinds that ScalableKinds list, by the same names: `read`, or `write`
# for one that ScaleAdapters scale, such as `kafkaconnectors.kafka.strimzi.io: write`.
scalableKinds: {}

registrations:
  # Runs the relay, and has the webhook rewrite triggers. True in one release per cluster. Null means true for a
  # cluster-wide release that installs the CRDs.
  enabled: null
  # Names that cannot be registered, for trigger types of a KEDA that is newer than this chart.
  moreBuiltInTriggers: []
  # The API server has to reach this port of the operator's pods. Attaching uses the same webhook.
  webhookPort: 9443
  certManager:
    # Such as `{kind: ClusterIssuer, name: internal}`. If empty, the operator makes the webhook's certificate.
    issuerRef: {}

networkPolicy:
  # Only scalers, the operator and the metrics API reach the admin port, and only KEDA the gRPC ports.
  enabled: true
  # Further ingress rules for each policy, such as for a mesh's own ports.
  extraIngress: []
  # Namespaces that may read the interceptors' metrics, besides the release's, `kube-system`,
  # `monitoring` and OpenShift's two for monitoring.
  metricsFrom: []

mtls:
  # The same limits by certificate, for the admin port and the scalers. The relay always has them.
  enabled: false
  # Also allows calls in the clear. Upgrade through this step to turn mutual TLS on or off.
  permissive: false
  # The operator issues and renews the certificates, or Helm if there is no operator. False expects the Secrets to exist.
  generateCertificates: true

serviceMonitor:
  # Needs the Prometheus Operator's CRDs.
  enabled: false
  additionalLabels: {}
  # Prometheus' own if empty.
  interval: ""

prometheusRule:
  # The alerts in files/alerts.yaml. Needs the same CRDs.
  enabled: false
  additionalLabels: {}

grafanaDashboard:
  # files/dashboard.json, in a ConfigMap for Grafana's sidecar.
  enabled: false
  # The release's if empty.
  namespace: ""
  labels: {grafana_dashboard: "1"}

rbac:
  # Adds routes and registrations to Kubernetes' `view`, `edit` and `admin` roles.
  aggregateToDefaultRoles: false

interceptor:
  replicas:
    min: 3
    max: 50
    # An older name for `readinessTimeout`.
    waitTimeout: ""
  scaledObject:
    # False runs `replicas.min` pods, and needs no KEDA.
    enabled: true
  # Each `service` is the end of a Service's name.
  proxy: {service: interceptor-proxy, port: 8080, appProtocol: ""}
  admin: {service: interceptor-admin, port: 9090, appProtocol: ""}
  # Empty values take the defaults in docs/reference/settings.md.
  readinessTimeout: ""
  requestTimeout: ""
  responseHeaderTimeout: ""
  tcpConnectTimeout: ""
  maxIdleConns: 1000
  maxIdleConnsPerHost: 200
  directPodRouting: true
  # Runs a starting pod's probes while requests wait for it, for which the interceptors may read pods.
  earlyRelease: true
  # Host names, `*.suffix` and CIDR ranges that ExternalName Services may lead to, besides public
  # addresses and their own namespace.
  allowedDestinations: []
  # Networks whose forwarding headers are passed on. If empty, loopback and the private and shared ranges.
  trustedProxies: []
  # Lets those networks name their client by the PROXY protocol, as a layer 4 load balancer does.
  proxyProtocol: false
  coldStart:
    # For each route and pod. 0 is unlimited.
    maxPendingRequests: 10000
  shutdownDelay: 5s
  # If empty, the grace period less the shutdown delay and 10 seconds.
  drainTimeout: ""
  # Covers the 10 minutes for which a request may be held. A pod without requests stops at once.
  terminationGracePeriodSeconds: 630
  tls:
    enabled: false
    port: 8443
    appProtocol: ""
    # Mounted at /certs.
    certSecret: keda-tls-certs
    certPath: /certs/tls.crt
    keyPath: /certs/tls.key
    skipVerify: false
    minVersion: ""
    maxVersion: ""
    cipherSuites: ""
    curvePreferences: ""
    caDirs: []
  metrics:
    prometheus: {enabled: true, port: 2223}
    otlp: {enabled: false}
  tracing: {enabled: false, protocol: console}
  # Held requests may take half of the memory limit, which here is room for 10,000 of them.
  resources:
    requests: {cpu: 250m, memory: 128Mi}
    limits: {memory: 768Mi}
  # A positive `minAvailable` wins.
  pdb: {enabled: true, minAvailable: 0, maxUnavailable: 1}
  # The other components take all of the following too. Where the relay and the metrics API have no
  # `imagePullSecrets`, `priorityClassName`, `nodeSelector` or `tolerations`, they take the scaler's.
  extraEnvs: {}
  extraVolumes: []
  extraVolumeMounts: []
  pullPolicy: IfNotPresent
  imagePullSecrets: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  # Without a `nodeAffinity` here or an architecture in `nodeSelector`, pods keep to amd64 and arm64.
  affinity: {}
  # If empty, pods spread over zones and nodes where they can.
  topologySpreadConstraints: []

scaler:
  replicas: 3
  service: external-scaler
  grpcPort: 9090
  # Requests held or in flight for each interceptor pod, above which they scale out.
  pendingRequestsInterceptor: 200
  # Lets it write the /scale of workloads whose routes have `burst`. `rouse sleep` takes this or `directWake`.
  bursts: true
  # Lets it start and grow a workload itself while KEDA does not answer. Null follows `bursts`.
  directWake: null
  # Lets it read pods and Events, to say where a wake's time went.
  wakeParts: true
  savings:
    # Counts what sleeping saves, for `rouse savings` and the live page. Lets it read workloads' pod templates.
    enabled: true
    # For an hour of one core, one GiB and one GPU, such as {cpu: 0.03, memory: 0.004, gpu: 2.5, currency: EUR}.
    prices: {}
  # The live page, and the traffic in `rouse status`. It listens on loopback, so only a port-forward reaches it.
  page: {enabled: true, port: 9091}
  metrics:
    prometheus: {enabled: true, port: 2223}
    otlp: {enabled: false}
  tracing: {enabled: false, protocol: console}
  resources:
    requests: {cpu: 50m, memory: 32Mi}
    # With the interceptors' limit, it has room for all the routes that they have.
    limits: {memory: 768Mi}
  pdb: {enabled: true, minAvailable: 0, maxUnavailable: 1}

operator:
  # One leads, and another takes over if it fails. 0 leaves the operator out.
  replicas: 2
  # Wins over the top-level value, for the operator alone.
  watchNamespace: ""
  # Lets it read pods and ReplicaSets, to say in a route's status why they cannot start.
  diagnosePods: true
  # Lets it read any `/scale`, CRDs and HPAs, to say there why a workload would not scale,
  # and to notice an HPA with old targets.
  diagnoseWorkloads: true
  # For metrics. It is 8443 whenever they are secure.
  port: 8443
  metrics:
    secure: true
    # Checks scrapers' tokens, which takes a ClusterRoleBinding. Null means true unless the
    # top-level `watchNamespace` is set.
    auth: null
    certDir: ""
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 768Mi}
  pdb: {enabled: true, minAvailable: 0, maxUnavailable: 1}

relay:
  replicas: 2
  grpcPort: 9090
  metrics:
    prometheus: {enabled: true, port: 2223}
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 256Mi}
  pdb: {enabled: true, minAvailable: 0, maxUnavailable: 1}

# Metrics for plain HPAs. It runs if `external`, `custom` or `triggers` is enabled; see docs/hpa-metrics.md.
metricsApi:
  external:
    # Serves external.metrics.k8s.io. Helm refuses while that has another owner, such as KEDA.
    enabled: false
    keda:
      # Passes KEDA's queries on to its adapter. Needs `keda.namespace`.
      enabled: false
      # If empty, the Service of KEDA's chart.
      url: ""
      # In this release's namespace. Only its `ca.crt` is mounted.
      caSecret: kedaorg-certs
  custom:
    # Serves custom.metrics.k8s.io, on the same condition.
    enabled: false
  triggers:
    # Serves the collectors to ScaledObjects.
    enabled: false
  prometheus:
    # Where queries go. Each query is confined to the series of the namespace that asks.
    url: ""
    # Other servers' URLs, by the name that `prometheus-server-alias` gives.
    aliases: {}
    # A Secret whose `token` is sent to `url`, and to no other server.
    tokenSecret: ""
    # A query parameter that tells these servers which namespace asks. They must then confine the queries.
    namespaceParameter: ""
    # Namespaces whose queries may read every series.
    unconfinedNamespaces: []
  # Host names, `*.suffix` and CIDR ranges that tenants' URLs may lead to, besides their own pods.
  allowedDestinations: []
  # A Secret whose `ca.crt` is trusted for sources, besides the system's authorities.
  caSecret: ""
  # With `mtls.generateCertificates: false`: the authority in base64, or annotations that have it injected.
  apiService: {caBundle: "", annotations: {}}
  replicas: 2
  # The API server has to reach this port.
  port: 6443
  grpcPort: 9090
  metrics:
    prometheus: {enabled: true, port: 2223}
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  pdb: {enabled: true, minAvailable: 0, maxUnavailable: 1}

logging:
  metricsApi: {level: info, format: console, timeEncoding: rfc3339}
  relay: {level: info, format: console, timeEncoding: rfc3339}
  interceptor: {level: info, format: console, timeEncoding: rfc3339}
  scaler: {level: info, format: console, timeEncoding: rfc3339}
  operator: {level: info, format: console, timeEncoding: rfc3339}

# These meet the `restricted` Pod Security level. In either, a key that names a component,
# such as `scaler`, replaces the rest for it.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
