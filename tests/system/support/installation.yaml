# The three components in the admin namespace `rouse`, each with only the rights that it needs.
apiVersion: v1
kind: Namespace
metadata: {name: rouse}
---
apiVersion: v1
kind: Service
metadata: {name: proxy, namespace: rouse}
spec: {selector: {app: interceptor}, ports: [{port: 8080}]}
---
apiVersion: v1
kind: Service
metadata: {name: admin, namespace: rouse}
spec: {selector: {app: interceptor}, ports: [{port: 9090}]}
---
apiVersion: v1
kind: Service
metadata: {name: scaler, namespace: rouse}
spec: {selector: {app: scaler}, ports: [{port: 9090}]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: interceptor, namespace: rouse}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rouse-interceptor}
rules:
  - {apiGroups: [http.keda.sh], resources: [httpscaledobjects, interceptorroutes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services, configmaps], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rouse-interceptor}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rouse-interceptor}
subjects: [{kind: ServiceAccount, name: interceptor, namespace: rouse}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: interceptor, namespace: rouse}
spec:
  replicas: 2
  selector: {matchLabels: {app: interceptor}}
  template:
    metadata: {labels: {app: interceptor}}
    spec:
      serviceAccountName: interceptor
      containers:
        - name: interceptor
          image: rouse
          args: [interceptor]
          env:
            - {name: KEDA_HTTP_PROXY_PORT, value: "8080"}
            - {name: KEDA_HTTP_ADMIN_PORT, value: "9090"}
          readinessProbe: {httpGet: {path: /readyz, port: 9090}}
          livenessProbe: {httpGet: {path: /livez, port: 9090}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: scaler, namespace: rouse}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rouse-scaler}
rules:
  - {apiGroups: [http.keda.sh], resources: [httpscaledobjects, interceptorroutes], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rouse-scaler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rouse-scaler}
subjects: [{kind: ServiceAccount, name: scaler, namespace: rouse}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: scaler, namespace: rouse}
spec:
  replicas: 1
  selector: {matchLabels: {app: scaler}}
  template:
    metadata: {labels: {app: scaler}}
    spec:
      serviceAccountName: scaler
      containers:
        - name: scaler
          image: rouse
          args: [scaler]
          env:
            - {name: KEDA_HTTP_SCALER_PORT, value: "9090"}
            - {name: KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE, value: admin}
            - {name: KEDA_HTTP_SCALER_TARGET_ADMIN_PORT, value: "9090"}
          readinessProbe: {grpc: {port: 9090, service: readiness}}
          livenessProbe: {grpc: {port: 9090, service: liveness}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: operator, namespace: rouse}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rouse-operator}
rules:
  - {apiGroups: [http.keda.sh], resources: [httpscaledobjects, interceptorroutes], verbs: [list, watch, patch]}
  - {apiGroups: [http.keda.sh], resources: [httpscaledobjects/status, interceptorroutes/status], verbs: [patch]}
  - {apiGroups: [http.keda.sh], resources: [httpscaledobjects/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rouse-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rouse-operator}
subjects: [{kind: ServiceAccount, name: operator, namespace: rouse}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator, namespace: rouse}
spec:
  replicas: 1
  selector: {matchLabels: {app: operator}}
  template:
    metadata: {labels: {app: operator}}
    spec:
      serviceAccountName: operator
      containers:
        - name: operator
          image: rouse
          args: [operator]
          env:
            - {name: KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_SERVICE, value: scaler}
            - {name: KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_PORT, value: "9090"}
          readinessProbe: {httpGet: {path: /readyz, port: 8081}}
          livenessProbe: {httpGet: {path: /healthz, port: 8081}}
