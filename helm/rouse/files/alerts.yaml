# A series begins with its first event, which `increase` alone would miss.
groups:
  - name: rouse
    rules:
      - alert: RouseWakesFail
        expr: >-
          sum by (route_namespace, route_name) (
          increase(interceptor_cold_start_duration_seconds_count{outcome="timeout"}[10m]) > 0
          or interceptor_cold_start_duration_seconds_count{outcome="timeout"}
          unless interceptor_cold_start_duration_seconds_count{outcome="timeout"} offset 10m) > 0
        labels: {severity: warning}
        annotations:
          summary: Requests to {{ $labels.route_namespace }}/{{ $labels.route_name }} gave up waiting for a pod. Run `rouse explain` on its URL.
      - alert: RouseHoldIsFull
        expr: >-
          sum by (route_namespace, route_name) (
          increase(interceptor_cold_start_rejections_total[5m]) > 0
          or interceptor_cold_start_rejections_total
          unless interceptor_cold_start_rejections_total offset 5m) > 0
        labels: {severity: warning}
        annotations:
          summary: Requests to {{ $labels.route_namespace }}/{{ $labels.route_name }} got 503 because no more could be held.
      - alert: RouseIsShedding
        expr: >-
          (sum by (route_namespace) (
          increase(rouse_shed_total[5m]) > 0
          or rouse_shed_total unless rouse_shed_total offset 5m) or vector(0)) > 0
        labels: {severity: warning}
        annotations:
          summary: Interceptors are short of memory or descriptors, and turn away traffic of {{ or $labels.route_namespace "clients without a route" }}.
      - alert: RouseGatewayErrors
        expr: >-
          sum by (route_namespace, route_name) (rate(interceptor_request_count_total{code=~"502|504"}[5m]))
          / sum by (route_namespace, route_name) (rate(interceptor_request_count_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.route_namespace }}/{{ $labels.route_name }} get 502 or 504."
      - alert: RouseScalerIsBlind
        expr: min by (job) (scaler_pinger_endpoints - scaler_pinger_unreachable_pods) < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A pod of {{ $labels.job }} hears no interceptor, so it wakes nothing.
      - alert: RouseInterceptorIsUnreachable
        expr: max by (job) (scaler_pinger_unreachable_pods) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} cannot reach {{ $value }} interceptors, and misses their demand."
      - alert: RouseWatchIsStale
        expr: max by (job, resource) (rouse_watch_staleness_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} works from {{ $labels.resource }} that are {{ $value | humanizeDuration }} old."
