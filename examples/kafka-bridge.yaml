# A Strimzi KafkaBridge that sleeps until a producer posts to it, and grows with the load. Its /scale
# is complete, so the route names it like any workload.
#
# Consumers are not routed: each lives in one pod's memory, and scaling would lose it.
apiVersion: kafka.strimzi.io/v1
kind: KafkaBridge
metadata:
  name: orders
spec:
  replicas: 0
  bootstrapServers: my-cluster-kafka-bootstrap:9092
  http:
    port: 8080
---
apiVersion: http.keda.sh/v1beta1
kind: InterceptorRoute
metadata:
  name: orders
spec:
  rules:
    - hosts: [kafka.example.com]
      paths: [{value: /topics}]
  target: {service: orders-bridge-service, port: 8080}
  scalingMetric:
    concurrency: {targetValue: 50}
  workload:
    apiVersion: kafka.strimzi.io/v1
    kind: KafkaBridge
    name: orders
    maxReplicas: 3
