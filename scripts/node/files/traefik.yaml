# Traefik serves the tests' Ingresses, and their HTTPRoutes through the Gateway `public`.
apiVersion: v1
kind: Namespace
metadata: {name: rouse-test-traefik}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: traefik, namespace: rouse-test-traefik}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rouse-test-traefik}
rules:
  - {apiGroups: [""], resources: [configmaps, namespaces, nodes, secrets, services], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses, ingressclasses], verbs: [get, list, watch]}
  - {apiGroups: [gateway.networking.k8s.io], resources: ["*"], verbs: [get, list, watch]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [gatewayclasses/status, gateways/status, httproutes/status], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rouse-test-traefik}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rouse-test-traefik}
subjects:
  - {kind: ServiceAccount, name: traefik, namespace: rouse-test-traefik}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: traefik
  namespace: rouse-test-traefik
  labels: {app.kubernetes.io/part-of: rouse-test}
spec:
  selector:
    matchLabels: {app: traefik}
  template:
    metadata:
      labels: {app: traefik}
    spec:
      serviceAccountName: traefik
      containers:
        - name: traefik
          image: TRAEFIK_IMAGE
          args:
            - --entryPoints.web.address=:8000
            - --providers.kubernetesIngress.ingressClass=rouse-test
            - --providers.kubernetesGateway.labelSelector=app.kubernetes.io/part-of=rouse-test
            - --ping
            - --global.checkNewVersion=false
            - --global.sendAnonymousUsage=false
            - --accessLog
            - --accessLog.filters.statusCodes=500-599
          resources:
            requests: {cpu: 50m}
          readinessProbe:
            httpGet: {path: /ping, port: 8080}
            periodSeconds: 1
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata: {name: traefik, namespace: rouse-test-traefik}
spec:
  selector: {app: traefik}
  ports:
    - {name: web, port: 80, targetPort: 8000}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: rouse-test}
spec: {controller: traefik.io/ingress-controller}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: rouse-test
  labels: {app.kubernetes.io/part-of: rouse-test}
spec: {controllerName: traefik.io/gateway-controller}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: public, namespace: rouse-test-traefik}
spec:
  gatewayClassName: rouse-test
  listeners:
    - name: web
      protocol: HTTP
      port: 8000
      allowedRoutes:
        namespaces: {from: All}
