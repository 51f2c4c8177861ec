apiVersion: v1
kind: ServiceAccount
metadata: {name: coredns, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: coredns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects:
  - {kind: ServiceAccount, name: coredns, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system}
data:
  # Nothing is forwarded, so a name outside the cluster fails at once.
  Corefile: |
    .:5353 {
      kubernetes cluster.local
      errors
      ready
    }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: coredns}
  template:
    metadata:
      labels: {app: coredns}
    spec:
      serviceAccountName: coredns
      volumes:
        - {name: config, configMap: {name: coredns}}
      containers:
        - name: coredns
          image: coredns:test
          args: [-conf, /config/Corefile]
          volumeMounts:
            - {name: config, mountPath: /config}
          readinessProbe:
            httpGet: {path: /ready, port: 8181}
            periodSeconds: 1
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec:
  clusterIP: 10.96.0.10
  selector: {app: coredns}
  ports:
    - {name: udp, protocol: UDP, port: 53, targetPort: 5353}
    - {name: tcp, protocol: TCP, port: 53, targetPort: 5353}
