# What `rouse run` serves when it is given no files. To run your own app, copy this file, change
# the command, and pass it with -f. The process must listen on $PORT, or $(PORT) in arguments.
apiVersion: http.keda.sh/v1alpha1
kind: HTTPScaledObject
metadata:
  name: hello
spec:
  # Without hosts, the route answers any host.
  scaleTargetRef:
    name: hello
    service: hello
    port: 80
  replicas:
    min: 0
    max: 4
  scalingMetric:
    concurrency:
      targetValue: 5
  scaledownPeriod: 5
---
apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  selector:
    app: hello
  ports:
    - port: 80
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  selector:
    matchLabels:
      app: hello
  template:
    metadata:
      labels:
        app: hello
    spec:
      containers:
        - name: hello
          command: [rouse, example-app]
