# If the pod `outside` can reach the pod `inside`, the cluster enforces no NetworkPolicies.
apiVersion: v1
kind: Namespace
metadata: {name: rouse-test-fence}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed, namespace: rouse-test-fence}
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: v1
kind: Service
metadata: {name: inside, namespace: rouse-test-fence}
spec:
  clusterIP: None
  selector: {app: inside}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inside
  namespace: rouse-test-fence
  labels: {app.kubernetes.io/part-of: rouse-test}
spec:
  selector:
    matchLabels: {app: inside}
  template:
    metadata:
      labels: {app: inside}
    spec:
      containers:
        - name: testkit
          image: TESTKIT_IMAGE
          args: [app]
          env:
            - {name: APP_NAME, value: inside}
          readinessProbe:
            tcpSocket: {port: 8080}
            periodSeconds: 1
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outside
  namespace: rouse-test-fence
  labels: {app.kubernetes.io/part-of: rouse-test}
spec:
  selector:
    matchLabels: {app: outside}
  template:
    metadata:
      labels: {app: outside}
    spec:
      containers:
        - name: testkit
          image: TESTKIT_IMAGE
          args: [idle]
