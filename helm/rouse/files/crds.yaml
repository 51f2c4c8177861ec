apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: httpscaledobjects.http.keda.sh
spec:
  group: http.keda.sh
  names:
    kind: HTTPScaledObject
    plural: httpscaledobjects
    shortNames:
    - httpso
    singular: httpscaledobject
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.targetWorkload
      name: TargetWorkload
      type: string
    - jsonPath: .status.targetService
      name: TargetService
      type: string
    - jsonPath: .spec.replicas.min
      name: MinReplicas
      type: integer
    - jsonPath: .spec.replicas.max
      name: MaxReplicas
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Scalable")].status
      name: Scalable
      type: string
    - jsonPath: .status.conditions[?(@.status=="False")].reason
      name: Problem
      type: string
    - jsonPath: .spec.hosts
      name: Hosts
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An HTTP route together with the scaling of its workload.
        properties:
          spec:
            description: >-
              Routes requests to a Service, and scales its workload through a generated
              ScaledObject.
            properties:
              awake:
                description: |-
                  Office hours, such as `Mon-Fri 08:00-18:00 Europe/Berlin`. The workload stays up in them, and sleeps on demand
                  outside them.
                maxLength: 256
                type: string
              coldStartTimeoutFailoverRef:
                description: A Service that takes a request when the workload does not start in time.
                properties:
                  port:
                    description: Port of the Service, by number.
                    format: int32
                    type: integer
                  portName:
                    description: Port of the Service, by name.
                    type: string
                  service:
                    description: Name of the Service, in this namespace.
                    type: string
                  timeoutSeconds:
                    default: 30
                    description: >-
                      Seconds to hold a request first. When positive, it replaces
                      `timeouts.conditionWait`.
                    format: int32
                    type: integer
                required:
                - service
                type: object
                x-kubernetes-validations:
                - message: set either 'port' or 'portName'
                  rule: has(self.portName) != has(self.port)
              headers:
                description: Header conditions, all of which must hold.
                items:
                  description: A condition on one request header.
                  properties:
                    name:
                      description: Name of the header, in any case.
                      minLength: 1
                      type: string
                    value:
                      description: Must equal one whole header line. Without it, the header only has to be present.
                      type: string
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              hosts:
                description: "Hosts to match: exact names, `*.suffix` or `*`. Without any, every host matches."
                items:
                  type: string
                type: array
              ingressService:
                description: >-
                  A Service in this namespace that leads to the interceptor, for an Ingress to
                  name.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Its annotations, such as those that a cloud's load balancer reads.
                    type: object
                  externalTrafficPolicy:
                    description: |-
                      For the types `NodePort` and `LoadBalancer`. `Local` if unset. With `Cluster`, every node takes
                      traffic, but clients arrive with a node's address, and so their forwarding headers are trusted.
                    enum:
                    - Local
                    - Cluster
                    type: string
                  name:
                    description: Name of the Service. It must not exist yet.
                    maxLength: 63
                    pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  port:
                    description: >-
                      Its port for plain HTTP. The interceptor's own if unset, which is 8080 by
                      default.
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                  tlsPort:
                    description: >-
                      Its port for TLS, if the interceptor has one. The interceptor's own if unset,
                      which is 8443 by default.
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                  type:
                    description: Its type. `ClusterIP` if unset.
                    enum:
                    - ClusterIP
                    - NodePort
                    - LoadBalancer
                    type: string
                required:
                - name
                type: object
              initialCooldownPeriod:
                description: Seconds after creation during which the workload does not go to zero.
                format: int32
                type: integer
              pathPrefixes:
                description: Path prefixes to match, by whole segments. Without any, every path matches.
                items:
                  type: string
                type: array
              replicas:
                description: Bounds on the number of replicas.
                properties:
                  max:
                    description: Most replicas. KEDA takes 100 if unset.
                    format: int32
                    type: integer
                  min:
                    description: Fewest replicas. KEDA takes 0 if unset.
                    format: int32
                    type: integer
                type: object
              scaleTargetRef:
                description: The workload to scale and the Service in front of it.
                properties:
                  apiVersion:
                    description: API version of the workload. KEDA takes `apps/v1` if unset.
                    type: string
                  kind:
                    description: Kind of the workload. KEDA takes `Deployment` if unset.
                    type: string
                  name:
                    description: Name of the workload.
                    type: string
                  port:
                    description: Port of the Service, by number.
                    format: int32
                    type: integer
                  portName:
                    description: Port of the Service, by name.
                    type: string
                  service:
                    description: Name of the Service, in this namespace.
                    type: string
                required:
                - service
                type: object
                x-kubernetes-validations:
                - message: set either 'port' or 'portName'
                  rule: has(self.portName) != has(self.port)
              scaledownPeriod:
                description: >-
                  Seconds without activity before the workload goes to zero. KEDA takes 300 if
                  unset.
                format: int32
                type: integer
              scalingMetric:
                description: What to scale on. Set one metric, not both.
                properties:
                  concurrency:
                    description: Scale on the number of requests that are held or in flight.
                    properties:
                      targetValue:
                        default: 100
                        description: Concurrent requests per replica.
                        format: int64
                        type: integer
                    type: object
                  requestRate:
                    description: Scale on requests per second.
                    properties:
                      granularity:
                        default: 1s
                        description: The shortest time to average over while the route is younger than its window.
                        type: string
                      targetValue:
                        default: 100
                        description: Requests per second per replica.
                        format: int64
                        type: integer
                      window:
                        default: 1m
                        description: The rate is the mean over this much time.
                        type: string
                    type: object
                type: object
              targetPendingRequests:
                description: >-
                  Concurrent requests per replica, used when `scalingMetric` is empty. 100 if
                  unset.
                format: int32
                type: integer
              timeouts:
                description: Overrides of the interceptor's timeouts.
                properties:
                  conditionWait:
                    description: >-
                      How long to hold a request while no pod is ready. Zero takes the interceptor's
                      setting.
                    type: string
                  responseHeader:
                    description: How long to wait for response headers. Zero takes the interceptor's setting.
                    type: string
                type: object
            required:
            - scaleTargetRef
            type: object
          status:
            description: What was last observed.
            properties:
              conditions:
                description: |-
                  `Ready` says that traffic can be routed, `Scalable` that something will wake the workload,
                  and `Wired` that the `ingressService` is in place.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              lastSleep:
                description: What came of the last `rouse sleep`.
                properties:
                  refusal:
                    description: Why the workload was not sent to sleep. Unset if it was.
                    type: string
                  requested:
                    description: >-
                      The last time in the annotation `http.keda.sh/sleep-at` that has been carried
                      out or refused.
                    format: date-time
                    type: string
                  time:
                    description: >-
                      When the sleep began. Earlier requests, and office hours that had begun, no
                      longer keep the workload awake.
                    format: date-time
                    type: string
                required:
                - time
                type: object
              recentWakes:
                description: The last five wakes, newest first.
                items:
                  description: A request that found no pod.
                  properties:
                    failure:
                      description: "Why no pod came: `NoPod` got an address, it stayed `NotReady`, or it was ready and `Refused` connections."
                      enum:
                      - NoPod
                      - NotReady
                      - Refused
                      type: string
                    irregular:
                      description: >-
                        The time is not that of one whole start, as when a pod was replaced during it.
                        Estimates leave it out.
                      type: boolean
                    method:
                      description: Its method, or `TCP` for a relayed connection.
                      type: string
                    parts:
                      description: Where the time went. Unset if no pod came, or the scaler could not read it.
                      properties:
                        advice:
                          description: The one change that would save most. Unset if no part took long.
                          type: string
                        kedaMilliseconds:
                          description: Until KEDA had scaled the workload, and its pod existed.
                          format: int64
                          type: integer
                        pullingMilliseconds:
                          description: Pulling its images.
                          format: int64
                          type: integer
                        readinessMilliseconds:
                          description: Until it took requests.
                          format: int64
                          type: integer
                        schedulingMilliseconds:
                          description: Until the pod had a node.
                          format: int64
                          type: integer
                        startingMilliseconds:
                          description: "The rest of the time until its containers ran: its network, its volumes and its init containers."
                          format: int64
                          type: integer
                      required:
                      - kedaMilliseconds
                      - pullingMilliseconds
                      - readinessMilliseconds
                      - schedulingMilliseconds
                      - startingMilliseconds
                      type: object
                    path:
                      description: Its path, without the query, or a relayed connection's port.
                      type: string
                    source:
                      description: "The client's address: the first in `X-Forwarded-For` if the peer is trusted, or else the peer's."
                      type: string
                    startMilliseconds:
                      description: Time until a pod was ready. Unset if none came.
                      format: int64
                      type: integer
                    time:
                      description: When it came.
                      format: date-time
                      type: string
                    userAgent:
                      description: Its `User-Agent`.
                      type: string
                    via:
                      description: The route that the request was for, if this one woke with it.
                      type: string
                  required:
                  - method
                  - path
                  - source
                  - time
                  - userAgent
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              targetService:
                description: The Service, as `name:port`. The port is 0 when it is given by name.
                type: string
              targetWorkload:
                description: The workload, as `apiVersion/kind/name`.
                type: string
            type: object
        required:
        - spec
        title: HTTPScaledObject
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: interceptorroutes.http.keda.sh
spec:
  group: http.keda.sh
  names:
    kind: InterceptorRoute
    plural: interceptorroutes
    singular: interceptorroute
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.target.service
      name: TargetService
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Scalable")].status
      name: Scalable
      type: string
    - jsonPath: .status.conditions[?(@.status=="False")].reason
      name: Problem
      type: string
    - jsonPath: .spec.rules[*].hosts
      name: Hosts
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Attached")].status
      name: Attached
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: An HTTP route whose demand a ScaledObject can scale on.
        properties:
          spec:
            description: Routes requests to a Service and measures them for a ScaledObject.
            properties:
              attach:
                description: |-
                  Puts the interceptors behind the target Service itself, on all of its ports. `rules` and the
                  target's port are then optional.
                type: object
              awake:
                description: |-
                  Office hours, such as `Mon-Fri 08:00-18:00 Europe/Berlin`. The workload stays up in them, and sleeps on demand
                  outside them.
                maxLength: 256
                type: string
              burst:
                description: >-
                  Raises the running workload as soon as demand outruns it, without waiting for
                  the HPA.
                type: boolean
              coldStart:
                description: What happens to requests while no pod is ready.
                properties:
                  fallback:
                    description: Takes a request when no pod turns ready within `timeouts.readiness`.
                    properties:
                      service:
                        description: A Service in this namespace.
                        properties:
                          name:
                            description: Name of the Service.
                            minLength: 1
                            type: string
                          port:
                            description: Port of the Service, by number.
                            format: int32
                            maximum: 65535.0
                            minimum: 1.0
                            type: integer
                          portName:
                            description: Port of the Service, by name.
                            minLength: 1
                            type: string
                          tls:
                            description: Whether to speak TLS to it, as for `target.tls`.
                            type: boolean
                        required:
                        - name
                        type: object
                        x-kubernetes-validations:
                        - message: set either 'port' or 'portName'
                          rule: has(self.port) != has(self.portName)
                    required:
                    - service
                    type: object
                  maxPendingRequests:
                    description: Most requests that one interceptor replica holds for this route. 0 is unlimited.
                    format: int32
                    minimum: 0.0
                    type: integer
                  overflow:
                    description: |-
                      What a request gets past that limit. `Reject`, the default, is a 503. With `Placeholder` and
                      `maxPendingRequests` both set, requests are held up to the limit and only then get the placeholder.
                    enum:
                    - Reject
                    - Placeholder
                    type: string
                  placeholder:
                    description: Answers at once, and wakes the workload, while no pod is ready.
                    properties:
                      response:
                        description: The answer. Its status is 503 if unset.
                        properties:
                          body:
                            description: The body.
                            maxLength: 32768
                            type: string
                          bodyFromConfigMap:
                            description: "Takes the body from a ConfigMap in this namespace labelled `http.keda.sh/response-body: \"true\"`."
                            properties:
                              key:
                                description: >-
                                  A key of its `data`. If unset, the request path without its leading slash, or
                                  `index.html` for `/`.
                                type: string
                              name:
                                description: Name of the ConfigMap.
                                minLength: 1
                                type: string
                            required:
                            - name
                            type: object
                          headers:
                            additionalProperties:
                              type: string
                            description: >-
                              Response headers. Without `Content-Type`, the ConfigMap key's extension or the
                              body decides it.
                            type: object
                          statusCode:
                            description: The status code.
                            format: int32
                            maximum: 599.0
                            minimum: 100.0
                            type: integer
                        type: object
                        x-kubernetes-validations:
                        - message: set 'body' or 'bodyFromConfigMap', not both
                          rule: "!(has(self.body) && has(self.bodyFromConfigMap))"
                    required:
                    - response
                    type: object
                  streamKeepAlive:
                    description: |-
                      A held request with `"stream": true` in its JSON body gets an SSE comment this often, at most once a
                      second, so that no load balancer times it out.
                    type: string
                  waitingPage:
                    description: >-
                      Gives browsers a page that reloads itself until a pod is ready. Other requests
                      are held as usual.
                    properties:
                      after:
                        default: 2s
                        description: How long to hold a browser's request first, so that a quick start shows no page.
                        type: string
                      message:
                        description: The text below it.
                        maxLength: 2000
                        type: string
                      title:
                        description: The heading, as plain text.
                        maxLength: 200
                        type: string
                    type: object
                type: object
                x-kubernetes-validations:
                - message: >-
                    set 'fallback', 'placeholder', 'waitingPage', 'streamKeepAlive' or
                    'maxPendingRequests'
                  rule: >-
                    has(self.fallback) || has(self.placeholder) || has(self.maxPendingRequests) ||
                    has(self.overflow) || has(self.waitingPage) || has(self.streamKeepAlive)
              doNotWake:
                description: |-
                  Requests that match any of these get a 503 while the workload sleeps. While it is awake they are forwarded, but
                  do not keep it awake.
                items:
                  description: >-
                    A request matches if it has one of the paths, one of the methods and one of the
                    user agents. Set at least one list.
                  properties:
                    methods:
                      description: Methods, such as `HEAD`.
                      items:
                        maxLength: 32
                        minLength: 1
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: set
                    paths:
                      description: Path prefixes, by whole segments.
                      items:
                        properties:
                          value:
                            description: The prefix, without percent-encoding.
                            minLength: 1
                            type: string
                        required:
                        - value
                        type: object
                      maxItems: 64
                      type: array
                      x-kubernetes-list-type: atomic
                    userAgents:
                      description: >-
                        Text that the `User-Agent` contains, in any case. The empty string stands for a
                        request without one.
                      items:
                        maxLength: 128
                        type: string
                      maxItems: 64
                      type: array
                      x-kubernetes-list-type: set
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
              ingressService:
                description: >-
                  A Service in this namespace that leads to the interceptor, for an Ingress to
                  name.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Its annotations, such as those that a cloud's load balancer reads.
                    type: object
                  externalTrafficPolicy:
                    description: |-
                      For the types `NodePort` and `LoadBalancer`. `Local` if unset. With `Cluster`, every node takes
                      traffic, but clients arrive with a node's address, and so their forwarding headers are trusted.
                    enum:
                    - Local
                    - Cluster
                    type: string
                  name:
                    description: Name of the Service. It must not exist yet.
                    maxLength: 63
                    pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  port:
                    description: >-
                      Its port for plain HTTP. The interceptor's own if unset, which is 8080 by
                      default.
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                  tlsPort:
                    description: >-
                      Its port for TLS, if the interceptor has one. The interceptor's own if unset,
                      which is 8443 by default.
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                  type:
                    description: Its type. `ClusterIP` if unset.
                    enum:
                    - ClusterIP
                    - NodePort
                    - LoadBalancer
                    type: string
                required:
                - name
                type: object
              rules:
                description: A request matches if any rule does. Without rules, nothing matches.
                items:
                  properties:
                    headers:
                      description: Header conditions, all of which must hold.
                      items:
                        description: A condition on one request header.
                        properties:
                          name:
                            description: Name of the header, in any case.
                            minLength: 1
                            type: string
                          value:
                            description: Must equal one whole header line. Without it, the header only has to be present.
                            type: string
                        required:
                        - name
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                    hosts:
                      description: "Hosts to match: exact names, `*.suffix` or `*`. Without any, every host matches."
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: set
                    models:
                      description: |-
                        Names, one of which must be the top-level `model` of a JSON body or the `model` field of a form.
                        A static route's rules cannot have any.
                      items:
                        maxLength: 256
                        minLength: 1
                        type: string
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: set
                    paths:
                      description: Path prefixes to match, by whole segments. Without any, every path matches.
                      items:
                        properties:
                          value:
                            description: The prefix, without percent-encoding.
                            minLength: 1
                            type: string
                        required:
                        - value
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              scalingMetric:
                description: |-
                  What to scale on: one metric or both. Without it, the workload has zero replicas or one, unless it has a
                  `maxReplicas`. It then gets a replica for every 10 requests at a time.
                properties:
                  concurrency:
                    description: Scale on the number of requests that are held or in flight.
                    properties:
                      targetValue:
                        description: Concurrent requests per replica.
                        format: int32
                        minimum: 1.0
                        type: integer
                    required:
                    - targetValue
                    type: object
                  requestRate:
                    description: Scale on requests per second.
                    properties:
                      granularity:
                        default: 1s
                        description: The shortest time to average over while the route is younger than its window.
                        type: string
                      targetValue:
                        description: Requests per second per replica.
                        format: int32
                        minimum: 1.0
                        type: integer
                      window:
                        default: 1m
                        description: The rate is the mean over this much time.
                        type: string
                    required:
                    - targetValue
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set 'concurrency', 'requestRate' or both
                  rule: has(self.concurrency) || has(self.requestRate)
              staticRoutes:
                description: >-
                  Requests that the interceptor answers itself, without waking the workload. The
                  first match wins.
                items:
                  properties:
                    response:
                      description: The answer. Its status is 200 if unset.
                      properties:
                        body:
                          description: The body.
                          maxLength: 32768
                          type: string
                        bodyFromConfigMap:
                          description: "Takes the body from a ConfigMap in this namespace labelled `http.keda.sh/response-body: \"true\"`."
                          properties:
                            key:
                              description: >-
                                A key of its `data`. If unset, the request path without its leading slash, or
                                `index.html` for `/`.
                              type: string
                            name:
                              description: Name of the ConfigMap.
                              minLength: 1
                              type: string
                          required:
                          - name
                          type: object
                        headers:
                          additionalProperties:
                            type: string
                          description: >-
                            Response headers. Without `Content-Type`, the ConfigMap key's extension or the
                            body decides it.
                          type: object
                        statusCode:
                          description: The status code.
                          format: int32
                          maximum: 599.0
                          minimum: 100.0
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - message: set 'body' or 'bodyFromConfigMap', not both
                        rule: "!(has(self.body) && has(self.bodyFromConfigMap))"
                    responseMode:
                      default: WhenUnavailable
                      description: "`WhenUnavailable` forwards the request, uncounted, while a pod is ready. `Always` never does."
                      enum:
                      - Always
                      - WhenUnavailable
                      type: string
                    rules:
                      description: Which of the route's requests to answer.
                      items:
                        properties:
                          headers:
                            description: Header conditions, all of which must hold.
                            items:
                              description: A condition on one request header.
                              properties:
                                name:
                                  description: Name of the header, in any case.
                                  minLength: 1
                                  type: string
                                value:
                                  description: Must equal one whole header line. Without it, the header only has to be present.
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                          hosts:
                            description: "Hosts to match: exact names, `*.suffix` or `*`. Without any, every host matches."
                            items:
                              type: string
                            type: array
                            x-kubernetes-list-type: set
                          models:
                            description: |-
                              Names, one of which must be the top-level `model` of a JSON body or the `model` field of a form.
                              A static route's rules cannot have any.
                            items:
                              maxLength: 256
                              minLength: 1
                              type: string
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: set
                          paths:
                            description: Path prefixes to match, by whole segments. Without any, every path matches.
                            items:
                              properties:
                                value:
                                  description: The prefix, without percent-encoding.
                                  minLength: 1
                                  type: string
                              required:
                              - value
                              type: object
                            type: array
                            x-kubernetes-list-type: atomic
                        type: object
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - response
                  - rules
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              target:
                description: Where matching requests go.
                properties:
                  maxRequestsPerPod:
                    description: |-
                      Most requests that one interceptor replica has in flight to one pod. The rest are held in
                      order of arrival. Unlimited if unset.
                    format: int32
                    minimum: 1.0
                    type: integer
                  port:
                    description: Port of the Service, by number.
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                  portName:
                    description: Port of the Service, by name.
                    minLength: 1
                    type: string
                  service:
                    description: Name of the Service, in this namespace.
                    minLength: 1
                    type: string
                  tls:
                    description: |-
                      Whether to speak TLS to the pods. If unset, the port's `appProtocol` decides, and failing
                      that, whether the request arrived over TLS.
                    type: boolean
                required:
                - service
                type: object
                x-kubernetes-validations:
                - message: set either 'port' or 'portName'
                  rule: "!(has(self.port) && has(self.portName))"
              timeouts:
                description: Overrides of the interceptor's timeouts.
                properties:
                  readiness:
                    description: >-
                      How long to hold a request while no pod is ready. `0s` is unlimited, or 30s
                      with a fallback.
                    type: string
                  request:
                    description: Limit on the whole exchange, holding and streaming included. `0s` is unlimited.
                    type: string
                  responseHeader:
                    description: >-
                      How long to wait for response headers once the request is sent. `0s` is
                      unlimited.
                    type: string
                type: object
              wakeWith:
                description: >-
                  Routes of this namespace that wake whenever this one does, along with those
                  that they name.
                items:
                  type: string
                maxItems: 32
                type: array
                x-kubernetes-list-type: set
              workload:
                description: The workload to scale. With it, the operator writes the route's ScaledObject.
                properties:
                  apiVersion:
                    description: Its API version. KEDA takes `apps/v1` if unset.
                    type: string
                  cooldownPeriod:
                    description: >-
                      Seconds without activity before the workload goes to zero. KEDA takes 300 if
                      unset.
                    format: int32
                    minimum: 0.0
                    type: integer
                  initialCooldownPeriod:
                    description: Seconds after creation during which the workload does not go to zero.
                    format: int32
                    minimum: 0.0
                    type: integer
                  kind:
                    description: Its kind. KEDA takes `Deployment` if unset.
                    type: string
                  maxReplicas:
                    description: Most replicas. If unset, it is 100, or 1 for a route without a `scalingMetric`.
                    format: int32
                    minimum: 1.0
                    type: integer
                  minReplicas:
                    description: Fewest replicas. KEDA takes 0 if unset.
                    format: int32
                    minimum: 0.0
                    type: integer
                  name:
                    description: Name of the workload, in this namespace.
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: "'minReplicas' must not exceed 'maxReplicas', which is 100 if unset"
                  rule: "!has(self.minReplicas) || self.minReplicas <= (has(self.maxReplicas) ? self.maxReplicas : 100)"
            required:
            - target
            type: object
            x-kubernetes-validations:
            - fieldPath: .target
              message: set either 'port' or 'portName'
              rule: has(self.attach) || has(self.target.port) || has(self.target.portName)
          status:
            description: What was last observed.
            properties:
              attachedPorts:
                description: The interceptors' port for each port of an attached Service.
                items:
                  properties:
                    interceptorPort:
                      description: The port on the interceptors' pods.
                      format: int32
                      type: integer
                    port:
                      description: The port of the Service.
                      format: int32
                      type: integer
                    protocol:
                      description: "`http` is proxied request by request, and `tcp` is relayed byte for byte."
                      type: string
                  required:
                  - interceptorPort
                  - port
                  - protocol
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              conditions:
                description: |-
                  `Ready` says that traffic can be routed, `Scalable` that something will wake the workload,
                  `Wired` that the `ingressService` is in place, and `Attached` that the Service's traffic passes through Rouse.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              lastBurst:
                description: The last time that `burst` raised the workload.
                properties:
                  replicas:
                    description: To how many replicas. For a minute, the route's metrics ask for no fewer.
                    format: int32
                    type: integer
                  time:
                    description: When the workload was raised.
                    format: date-time
                    type: string
                required:
                - replicas
                - time
                type: object
              lastSleep:
                description: What came of the last `rouse sleep`.
                properties:
                  refusal:
                    description: Why the workload was not sent to sleep. Unset if it was.
                    type: string
                  requested:
                    description: >-
                      The last time in the annotation `http.keda.sh/sleep-at` that has been carried
                      out or refused.
                    format: date-time
                    type: string
                  time:
                    description: >-
                      When the sleep began. Earlier requests, and office hours that had begun, no
                      longer keep the workload awake.
                    format: date-time
                    type: string
                required:
                - time
                type: object
              learnedWakeWith:
                description: >-
                  Attached routes that this one has called after waking, and that now wake with
                  it.
                items:
                  properties:
                    lastCalled:
                      description: >-
                        When it was last called after a wake. It is forgotten after three wakes without
                        a call.
                      format: date-time
                      type: string
                    route:
                      description: Name of the other route.
                      type: string
                  required:
                  - lastCalled
                  - route
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              recentWakes:
                description: The last five wakes, newest first.
                items:
                  description: A request that found no pod.
                  properties:
                    failure:
                      description: "Why no pod came: `NoPod` got an address, it stayed `NotReady`, or it was ready and `Refused` connections."
                      enum:
                      - NoPod
                      - NotReady
                      - Refused
                      type: string
                    irregular:
                      description: >-
                        The time is not that of one whole start, as when a pod was replaced during it.
                        Estimates leave it out.
                      type: boolean
                    method:
                      description: Its method, or `TCP` for a relayed connection.
                      type: string
                    parts:
                      description: Where the time went. Unset if no pod came, or the scaler could not read it.
                      properties:
                        advice:
                          description: The one change that would save most. Unset if no part took long.
                          type: string
                        kedaMilliseconds:
                          description: Until KEDA had scaled the workload, and its pod existed.
                          format: int64
                          type: integer
                        pullingMilliseconds:
                          description: Pulling its images.
                          format: int64
                          type: integer
                        readinessMilliseconds:
                          description: Until it took requests.
                          format: int64
                          type: integer
                        schedulingMilliseconds:
                          description: Until the pod had a node.
                          format: int64
                          type: integer
                        startingMilliseconds:
                          description: "The rest of the time until its containers ran: its network, its volumes and its init containers."
                          format: int64
                          type: integer
                      required:
                      - kedaMilliseconds
                      - pullingMilliseconds
                      - readinessMilliseconds
                      - schedulingMilliseconds
                      - startingMilliseconds
                      type: object
                    path:
                      description: Its path, without the query, or a relayed connection's port.
                      type: string
                    source:
                      description: "The client's address: the first in `X-Forwarded-For` if the peer is trusted, or else the peer's."
                      type: string
                    startMilliseconds:
                      description: Time until a pod was ready. Unset if none came.
                      format: int64
                      type: integer
                    time:
                      description: When it came.
                      format: date-time
                      type: string
                    userAgent:
                      description: Its `User-Agent`.
                      type: string
                    via:
                      description: The route that the request was for, if this one woke with it.
                      type: string
                  required:
                  - method
                  - path
                  - source
                  - time
                  - userAgent
                  type: object
                type: array
                x-kubernetes-list-type: atomic
            type: object
        required:
        - spec
        title: InterceptorRoute
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: httpscalingcomponents.http.keda.sh
spec:
  group: http.keda.sh
  names:
    kind: HTTPScalingComponents
    plural: httpscalingcomponents
    shortNames:
    - httpsc
    singular: httpscalingcomponents
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.watchNamespace
      name: Tenant
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.readyReplicas
      name: Interceptors
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Interceptors and scalers for one tenant's namespace. Create it in the admin
          namespace.
        properties:
          spec:
            description: |-
              A fleet: interceptors and scalers that serve one namespace. What is not set here is as in the
              shared fleet.
            properties:
              exclusive:
                description: Makes the shared fleet stop serving the namespace, once this one has taken over.
                type: boolean
              image:
                description: The image of both components. The operator's own if unset.
                minLength: 1
                type: string
              interceptor:
                default: {}
                description: The interceptors. `/scale` sets their replicas.
                properties:
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels of the nodes to run on, as in a pod.
                    type: object
                  replicas:
                    default: 2
                    description: How many pods to run.
                    format: int32
                    minimum: 1.0
                    type: integer
                  resources:
                    description: Each pod's requests and limits, as in a container.
                    properties:
                      claims:
                        description: |-
                          Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.

                          This is an alpha field and requires enabling the DynamicResourceAllocation feature gate.

                          This field is immutable. It can only be set for containers.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: >-
                                Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                                where this field is used. It makes that resource available inside a container.
                              type: string
                            request:
                              description: >-
                                Request is the name chosen for a request in the referenced claim. If empty,
                                everything from the claim is made available, otherwise only the result of this
                                request.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                      requests:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                    type: object
                  settings:
                    additionalProperties:
                      type: string
                    description: "Environment variables by name, such as `KEDA_HTTP_REQUEST_TIMEOUT: 30s`."
                    type: object
                  tolerations:
                    description: Taints to tolerate, as in a pod.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                            that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                type: object
              scaler:
                default: {}
                description: The scalers.
                properties:
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels of the nodes to run on, as in a pod.
                    type: object
                  replicas:
                    default: 2
                    description: How many pods to run.
                    format: int32
                    minimum: 1.0
                    type: integer
                  resources:
                    description: Each pod's requests and limits, as in a container.
                    properties:
                      claims:
                        description: |-
                          Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.

                          This is an alpha field and requires enabling the DynamicResourceAllocation feature gate.

                          This field is immutable. It can only be set for containers.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: >-
                                Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                                where this field is used. It makes that resource available inside a container.
                              type: string
                            request:
                              description: >-
                                Request is the name chosen for a request in the referenced claim. If empty,
                                everything from the claim is made available, otherwise only the result of this
                                request.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                      requests:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                    type: object
                  settings:
                    additionalProperties:
                      type: string
                    description: "Environment variables by name, such as `KEDA_HTTP_REQUEST_TIMEOUT: 30s`."
                    type: object
                  tolerations:
                    description: Taints to tolerate, as in a pod.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                            that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                type: object
              watchNamespace:
                description: The namespace that the fleet serves. It cannot be changed.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: cannot be changed; create another fleet
                  rule: self == oldSelf
            required:
            - watchNamespace
            type: object
          status:
            description: What the operator last observed.
            properties:
              conditions:
                description: "`Ready` says that the fleet serves its namespace."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              phase:
                description: How far the hand-over has come. Unset while the fleet is refused.
                enum:
                - Starting
                - Serving
                - Exclusive
                - Leaving
                - Stopping
                type: string
              proxyService:
                description: The Service to send the tenant's traffic to, in this namespace.
                type: string
              readyReplicas:
                description: Interceptor pods that are ready.
                format: int32
                type: integer
              replicas:
                description: Interceptor pods.
                format: int32
                type: integer
              scalerAddress:
                description: The `scalerAddress` of the fleet's scalers.
                type: string
              selector:
                description: Selects the interceptor pods.
                type: string
            type: object
        required:
        - spec
        title: HTTPScalingComponents
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.interceptor.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: externalscalerregistrations.scalers.keda.sh
spec:
  group: scalers.keda.sh
  names:
    kind: ExternalScalerRegistration
    plural: externalscalerregistrations
    shortNames:
    - esr
    singular: externalscalerregistration
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.metadata.scalerAddress
      name: Address
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Reachable")].status
      name: Reachable
      type: string
    - jsonPath: .status.users
      name: Users
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An external scaler that triggers can name like a built-in one.
        properties:
          spec:
            description: |-
              The object's name becomes a trigger type in its namespace. From the admin namespace, it becomes
              one everywhere.
            properties:
              authenticationRef:
                description: |-
                  The name of a TriggerAuthentication, or `{name, kind}`. Its `secretTargetRef` gives `caCert`,
                  `tlsClientCert` and `tlsClientKey`.
                x-kubernetes-preserve-unknown-fields: true
              locked:
                description: Keys of `metadata` that triggers cannot change.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: set
              metadata:
                description: |-
                  `scalerAddress`, which is required; `enableTLS` and `unsafeSsl`; for an admin, the paths `caCert`,
                  `tlsClientCert` and `tlsClientKey`. Any other key is a default for triggers.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - metadata
            type: object
          status:
            description: What was last observed.
            properties:
              conditions:
                description: "`Ready` says that triggers can name it, and `Reachable` that the scaler answers the relay."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation that its users' HPAs have been told of.
                format: int64
                type: integer
              users:
                description: ScaledObjects and ScaledJobs that use it.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: ExternalScalerRegistration
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterexternalscalerregistrations.scalers.keda.sh
spec:
  group: scalers.keda.sh
  names:
    kind: ClusterExternalScalerRegistration
    plural: clusterexternalscalerregistrations
    shortNames:
    - cesr
    singular: clusterexternalscalerregistration
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.metadata.scalerAddress
      name: Address
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Reachable")].status
      name: Reachable
      type: string
    - jsonPath: .status.users
      name: Users
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          An external scaler that triggers in many namespaces can name like a built-in
          one.
        properties:
          spec:
            description: The object's name becomes a trigger type in the namespaces that it selects.
            properties:
              authenticationRef:
                description: |-
                  The name of a TriggerAuthentication, or `{name, kind}`. Its `secretTargetRef` gives `caCert`,
                  `tlsClientCert` and `tlsClientKey`.
                x-kubernetes-preserve-unknown-fields: true
              locked:
                description: Keys of `metadata` that triggers cannot change.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: set
              metadata:
                description: |-
                  `scalerAddress`, which is required; `enableTLS` and `unsafeSsl`; for an admin, the paths `caCert`,
                  `tlsClientCert` and `tlsClientKey`. Any other key is a default for triggers.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              namespaceSelector:
                description: A label selector for the namespaces that may use it. All of them if unset.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
            required:
            - metadata
            type: object
          status:
            description: What was last observed.
            properties:
              conditions:
                description: "`Ready` says that triggers can name it, and `Reachable` that the scaler answers the relay."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation that its users' HPAs have been told of.
                format: int64
                type: integer
              users:
                description: ScaledObjects and ScaledJobs that use it.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: ClusterExternalScalerRegistration
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: scalablekinds.duck.keda.sh
spec:
  group: duck.keda.sh
  names:
    kind: ScalableKind
    plural: scalablekinds
    singular: scalablekind
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.kind
      name: Kind
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.labelled
      name: Labelled
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A kind whose objects may be scaled from a block of their own, or through a
          ScaleAdapter.
        properties:
          spec:
            description: Name it as its CRD is named, such as `kafkabridges.kafka.strimzi.io`.
            properties:
              adapter:
                description: >-
                  For a kind without a usable `/scale`. Labelled objects then get a ScaleAdapter,
                  and any adapter may use these fields.
                properties:
                  replicasPath:
                    description: The field that takes the count, such as `.spec.tasksMax`.
                    type: string
                  selector:
                    description: |-
                      A label selector for the object's pods, in which `{name}` stands for its name. The default selects
                      none, which is enough for `AverageValue` targets.
                    maxLength: 1024
                    minLength: 1
                    type: string
                  statusPath:
                    description: >-
                      The field that has the count in effect. If unset or absent, that is the count
                      last written.
                    type: string
                  zero:
                    description: What to write in place of a count of zero.
                    properties:
                      otherwise:
                        description: >-
                          The value that undoes it. If this is set, any third value is left alone; if
                          not, the field is removed.
                        x-kubernetes-preserve-unknown-fields: true
                      path:
                        description: The field to write, such as `.spec.state`. `replicasPath` if unset.
                        type: string
                      value:
                        description: The string, number or boolean that means zero.
                        x-kubernetes-preserve-unknown-fields: true
                    required:
                    - value
                    type: object
                required:
                - replicasPath
                type: object
              allowJobs:
                description: >-
                  Whether a block may have a `jobTargetRef`. Whoever can write the block can then
                  run any pod in its namespace.
                type: boolean
              apiVersion:
                description: The group and version to read and write it in.
                minLength: 1
                type: string
              block:
                description: Where a labelled object has its scaling block. `.status.kedaSpec` if unset.
                properties:
                  annotation:
                    description: >-
                      An annotation that holds the block as YAML or JSON, for a schema that would
                      prune the field.
                    minLength: 1
                    type: string
                  path:
                    description: A field, such as `.spec.scaling`.
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set either 'path' or 'annotation'
                  rule: has(self.path) != has(self.annotation)
              kind:
                description: The kind, which must be namespaced.
                minLength: 1
                type: string
              namespaces:
                description: The namespaces in which this applies. All of them if unset.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: set
              readableFields:
                description: Further fields that adapters may read.
                items:
                  type: string
                maxItems: 32
                type: array
                x-kubernetes-list-type: set
              service:
                description: The Service of a block whose `http` has no `target`.
                properties:
                  name:
                    description: Its name, in which `{name}` stands for the object's.
                    minLength: 1
                    type: string
                  port:
                    description: Its port.
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                required:
                - name
                - port
                type: object
              writableFields:
                description: Further fields that adapters may read and write, all under `.spec`.
                items:
                  type: string
                maxItems: 32
                type: array
                x-kubernetes-list-type: set
            required:
            - apiVersion
            - kind
            type: object
          status:
            description: What the operator last observed.
            properties:
              conditions:
                description: "`Ready` says that the operator is watching the kind."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              labelled:
                description: "Objects that have the label `duck.keda.sh/scalable: \"true\"`."
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: ScalableKind
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: scaleadapters.duck.keda.sh
spec:
  group: duck.keda.sh
  names:
    kind: ScaleAdapter
    plural: scaleadapters
    singular: scaleadapter
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetRef.kind
      name: Kind
      type: string
    - jsonPath: .spec.targetRef.name
      name: Target
      type: string
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.replicas
      name: Current
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A complete /scale for an object that has none, or none that an autoscaler can
          use.
        properties:
          spec:
            description: The target's kind must be listed in a ScalableKind.
            properties:
              fields:
                description: >-
                  The target's fields, of those that its ScalableKind lists. That kind's
                  `adapter` if unset.
                properties:
                  replicasPath:
                    description: The field that takes the count, such as `.spec.tasksMax`.
                    type: string
                  selector:
                    description: |-
                      A label selector for the object's pods, in which `{name}` stands for its name. The default selects
                      none, which is enough for `AverageValue` targets.
                    maxLength: 1024
                    minLength: 1
                    type: string
                  statusPath:
                    description: >-
                      The field that has the count in effect. If unset or absent, that is the count
                      last written.
                    type: string
                  zero:
                    description: What to write in place of a count of zero.
                    properties:
                      otherwise:
                        description: >-
                          The value that undoes it. If this is set, any third value is left alone; if
                          not, the field is removed.
                        x-kubernetes-preserve-unknown-fields: true
                      path:
                        description: The field to write, such as `.spec.state`. `replicasPath` if unset.
                        type: string
                      value:
                        description: The string, number or boolean that means zero.
                        x-kubernetes-preserve-unknown-fields: true
                    required:
                    - value
                    type: object
                required:
                - replicasPath
                type: object
              replicas:
                description: The count. If unset, the operator fills in the target's present one.
                format: int32
                minimum: 0.0
                type: integer
              targetRef:
                description: The object to scale, in this namespace.
                properties:
                  apiVersion:
                    description: Its API version, of which only the group counts.
                    minLength: 1
                    type: string
                  kind:
                    description: Its kind.
                    minLength: 1
                    type: string
                  name:
                    description: Its name.
                    minLength: 1
                    type: string
                required:
                - apiVersion
                - kind
                - name
                type: object
            required:
            - targetRef
            type: object
          status:
            description: What the operator last observed.
            properties:
              conditions:
                description: "`Ready` says that the target follows the count."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              replicas:
                description: The target's count.
                format: int32
                type: integer
              selector:
                description: The selector that `/scale` gives.
                type: string
            type: object
        required:
        - spec
        title: ScaleAdapter
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
