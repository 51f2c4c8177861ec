# A Strimzi KafkaConnector that is stopped while there is no lag, and gets more tasks as lag grows. Its
# own /scale has no selector and cannot go to zero, so KEDA scales an adapter.
#
# The chart needs `scalableKinds: {kafkaconnectors.kafka.strimzi.io: write}`.
apiVersion: duck.keda.sh/v1alpha1
kind: ScalableKind
metadata:
  name: kafkaconnectors.kafka.strimzi.io
spec:
  apiVersion: kafka.strimzi.io/v1
  kind: KafkaConnector
  adapter:
    replicasPath: .spec.tasksMax
    statusPath: .status.tasksMax
    zero: {path: .spec.state, value: stopped, otherwise: running}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaConnector
metadata:
  name: archive
  labels:
    strimzi.io/cluster: my-connect
spec:
  class: org.apache.kafka.connect.file.FileStreamSinkConnector
  state: stopped
  config: {topics: orders, file: /tmp/orders.txt}
---
apiVersion: duck.keda.sh/v1alpha1
kind: ScaleAdapter
metadata:
  name: archive
spec:
  targetRef: {apiVersion: kafka.strimzi.io/v1, kind: KafkaConnector, name: archive}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: archive
spec:
  scaleTargetRef: {apiVersion: duck.keda.sh/v1alpha1, kind: ScaleAdapter, name: archive}
  maxReplicaCount: 6
  triggers:
    - type: kafka
      metadata:
        # KEDA calls this from its own namespace.
        bootstrapServers: my-cluster-kafka-bootstrap.kafka:9092
        consumerGroup: connect-archive
        topic: orders
        lagThreshold: "1000"
