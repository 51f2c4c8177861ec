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
            description: What the operator last observed.
            properties:
              conditions:
                description: "`Ready` says that traffic can be routed, and `Scalable` that something will wake the workload."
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
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: An HTTP route whose demand a ScaledObject can scale on.
        properties:
          spec:
            description: Routes requests to a Service and measures them for a ScaledObject.
            properties:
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
                type: object
                x-kubernetes-validations:
                - message: set 'fallback', 'placeholder' or 'maxPendingRequests'
                  rule: >-
                    has(self.fallback) || has(self.placeholder) || has(self.maxPendingRequests) ||
                    has(self.overflow)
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
                description: "What to scale on: one metric or both."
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
                  rule: has(self.port) != has(self.portName)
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
            required:
            - scalingMetric
            - target
            type: object
          status:
            description: What the operator last observed.
            properties:
              conditions:
                description: "`Ready` says that traffic can be routed, and `Scalable` that something will wake the workload."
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
            type: object
        required:
        - spec
        title: InterceptorRoute
        type: object
    served: true
    storage: true
    subresources:
      status: {}
