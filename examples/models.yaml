# Two models from llama.cpp on one address, each of which runs only while it is asked for. With
# `llama-server` on the PATH, and small.gguf and large.gguf in this directory: rouse run -f models.yaml
apiVersion: http.keda.sh/v1beta1
kind: InterceptorRoute
metadata:
  name: small
spec:
  target: {service: small, port: 80}
  rules:
    - models: [small]
  scalingMetric:
    concurrency: {targetValue: 4}
  coldStart:
    streamKeepAlive: 10s
  workload: {name: small, maxReplicas: 1, cooldownPeriod: 60}
---
apiVersion: v1
kind: Service
metadata:
  name: small
spec:
  selector: {app: small}
  ports:
    - port: 80
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: small
spec:
  selector:
    matchLabels: {app: small}
  template:
    metadata:
      labels: {app: small}
    spec:
      containers:
        - name: server
          command: [llama-server, --model, small.gguf, --alias, small, --port, $(PORT)]
          readinessProbe:
            httpGet: {path: /health, port: 80}
---
apiVersion: http.keda.sh/v1beta1
kind: InterceptorRoute
metadata:
  name: large
spec:
  target: {service: large, port: 80}
  rules:
    - models: [large]
  scalingMetric:
    concurrency: {targetValue: 4}
  coldStart:
    streamKeepAlive: 10s
  workload: {name: large, maxReplicas: 1, cooldownPeriod: 60}
---
apiVersion: v1
kind: Service
metadata:
  name: large
spec:
  selector: {app: large}
  ports:
    - port: 80
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: large
spec:
  selector:
    matchLabels: {app: large}
  template:
    metadata:
      labels: {app: large}
    spec:
      containers:
        - name: server
          command: [llama-server, --model, large.gguf, --alias, large, --port, $(PORT)]
          readinessProbe:
            httpGet: {path: /health, port: 80}
