# A custom resource that is scaled from a block of its own, with no route or ScaledObject written by hand.
# The schema of a KafkaBridge would prune such a field, so its block is in an annotation.
#
# The chart needs `scalableKinds: {kafkabridges.kafka.strimzi.io: read}`.
apiVersion: duck.keda.sh/v1alpha1
kind: ScalableKind
metadata:
  name: kafkabridges.kafka.strimzi.io
spec:
  apiVersion: kafka.strimzi.io/v1
  kind: KafkaBridge
  block: {annotation: duck.keda.sh/scaling}
  service: {name: "{name}-bridge-service", port: 8080}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaBridge
metadata:
  name: events
  labels:
    duck.keda.sh/scalable: "true"
  annotations:
    duck.keda.sh/scaling: |
      maxReplicaCount: 3
      cooldownPeriod: 600
      http:
        rules:
          - hosts: [events.example.com]
            paths: [{value: /topics}]
        scalingMetric:
          concurrency: {targetValue: 4}
spec:
  replicas: 0
  bootstrapServers: my-cluster-kafka-bootstrap:9092
  http:
    port: 8080
