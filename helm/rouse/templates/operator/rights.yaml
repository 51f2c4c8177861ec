{{- define "rouse.operator.watchedRules" }}
{{- $self := list . "operator" }}
{{- $clusterWide := empty (include "rouse.watched" $self) }}
- {apiGroups: [http.keda.sh], resources: [httpscaledobjects, interceptorroutes], verbs: [list, watch, patch]}
- {apiGroups: [http.keda.sh], resources: [httpscaledobjects/status, interceptorroutes/status], verbs: [patch]}
- {apiGroups: [http.keda.sh], resources: [httpscaledobjects/finalizers, interceptorroutes/finalizers], verbs: [update]}
- {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [keda.sh], resources: [scaledobjects/status], verbs: [patch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
{{- if .Values.operator.diagnosePods }}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [apps], resources: [replicasets], verbs: [list, watch]}
{{- end }}
{{- if .Values.operator.diagnoseWorkloads }}
- {apiGroups: ["*"], resources: ["*/scale"], verbs: [get]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [authorization.k8s.io], resources: [localsubjectaccessreviews], verbs: [create]}
{{- if $clusterWide }}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
{{- end }}
{{- end }}
{{- if include "rouse.typesDucks" . }}
- {apiGroups: [duck.keda.sh], resources: [scaleadapters], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [duck.keda.sh], resources: [scaleadapters/status], verbs: [patch]}
- {apiGroups: [http.keda.sh], resources: [interceptorroutes], verbs: [get, create, delete]}
- {apiGroups: [keda.sh], resources: [scaledjobs], verbs: [get, list, watch, create, patch, delete]}
{{- range $name, $access := .Values.scalableKinds }}
{{- $parts := splitn "." 2 $name }}
- {apiGroups: [{{ $parts._1 | default "" | quote }}], resources: [{{ quote $parts._0 }}], verbs: [list, watch{{ if eq $access "write" }}, patch{{ end }}]}
{{- end }}
{{- end }}
{{- if include "rouse.registers" . }}
- {apiGroups: [scalers.keda.sh], resources: [externalscalerregistrations], verbs: [list, watch]}
- {apiGroups: [scalers.keda.sh], resources: [externalscalerregistrations/status], verbs: [patch]}
- {apiGroups: [keda.sh], resources: [scaledjobs], verbs: [list, watch, patch]}
{{- if $clusterWide }}{{ include "rouse.clusterRegistrationRules" . }}{{ end }}
{{- end }}
{{- if $clusterWide }}
- {apiGroups: [http.keda.sh], resources: [httpscalingcomponents], verbs: [get, list, watch, patch]}
- {apiGroups: [http.keda.sh], resources: [httpscalingcomponents/status], verbs: [patch]}
{{- end }}
{{- if include "rouse.findsKeda" . }}
- {apiGroups: [apiregistration.k8s.io], resources: [apiservices], resourceNames: [v1beta1.external.metrics.k8s.io], verbs: [list, watch]}
{{- end }}
{{- if include "rouse.runsFleets" . }}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [{{ include "rouse.name" $self }}], verbs: [list, watch]}
# Only to pass on to a fleet's interceptors: without `escalate`, it can grant no more than it has.
- {apiGroups: [""], resources: [configmaps, pods], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
{{- end }}
{{- end }}

{{- define "rouse.operator.adminRules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "rouse.lease" . | quote }}], verbs: [get, update]}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, update, delete]}
{{- if and (include "rouse.operatorIssues" .) .Values.keda.enabled }}
- {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list, watch, patch]}
{{- end }}
{{- if include "rouse.findsKeda" . }}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  resourceNames:
    {{- range list "scaler" "relay" "metricsApi" }}
    - {{ include "rouse.name" (list $ .) }}-keda
    {{- end }}
    - {{ include "rouse.name" (list . "scaler") }}-fleets-keda
  verbs: [patch]
{{- end }}
{{- if include "rouse.registers" . }}
- {apiGroups: [scalers.keda.sh], resources: [externalscalerregistrations], verbs: [list, watch]}
- {apiGroups: [scalers.keda.sh], resources: [externalscalerregistrations/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- if include "rouse.hasWebhook" . }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "rouse.prefix" . }}-webhook], verbs: [list, watch, update]}
{{- end }}
# The hook that runs before an uninstall stops the operator, and waits for its pods to go.
- {apiGroups: [apps], resources: [deployments/scale], resourceNames: [{{ include "rouse.name" (list . "operator") }}], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
{{- if include "rouse.runsFleets" . }}
- {apiGroups: [""], resources: [services, serviceaccounts], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
{{- end }}
{{- end }}

{{- /* A role of its own, because it owns the endpoints: they go when nothing will keep them current. */}}
{{- define "rouse.operator.ingressRules" }}
{{- $self := list . "operator" }}
- {apiGroups: [""], resources: [services], verbs: [get, create, patch, delete]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch, create, patch, delete]}
{{- /* An installer can grant only what it has, so one without cluster-wide rights is asked for this only where it counts. */}}
{{- if or (not .Values.watchNamespace) (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
# OpenShift refuses a slice with pods' addresses from a writer without this right.
- {apiGroups: [discovery.k8s.io], resources: [endpointslices/restricted], verbs: [create]}
{{- end }}
- apiGroups: [rbac.authorization.k8s.io]
  resources: [{{ include "rouse.watched" $self | empty | ternary "clusterroles" "roles" }}]
  resourceNames: [{{ include "rouse.name" $self }}-ingress]
  verbs: [list, watch]
{{- end }}

{{- /* This role owns the endpoints of attached Services, for the same reason. */}}
{{- define "rouse.operator.attachRules" }}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [""], resources: [services], verbs: [get, create, patch, delete]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices/restricted], verbs: [create]}
- {apiGroups: [http.keda.sh], resources: [interceptorroutes], verbs: [get, create, delete]}
- {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [cilium.io], resources: [ciliumnetworkpolicies, ciliumclusterwidenetworkpolicies], verbs: [list, watch]}
- {apiGroups: [crd.projectcalico.org], resources: [networkpolicies, globalnetworkpolicies], verbs: [list, watch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [list, watch]}
- {apiGroups: [apps], resources: [deployments/scale, statefulsets/scale], verbs: [get, patch]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list, watch]}
- {apiGroups: [argoproj.io], resources: [rollouts/scale], verbs: [get, patch]}
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: [{{ include "rouse.name" (list . "operator") }}-attach]
  verbs: [list, watch]
{{- end }}

{{- define "rouse.operator.kindRules" }}
- {apiGroups: [duck.keda.sh], resources: [scalablekinds], verbs: [get, list, watch]}
{{- if not (include "rouse.watched" (list . "operator")) }}
- {apiGroups: [duck.keda.sh], resources: [scalablekinds/status], verbs: [patch]}
{{- end }}
{{- end }}

{{- if .Values.operator.replicas }}
{{- $self := list . "operator" }}
{{- include "rouse.rights" $self }}
{{- if include "rouse.typesDucks" . }}
{{- $name := printf "%s-%s-kinds" .Release.Namespace (include "rouse.name" $self) }}
{{ include "rouse.role" (dict "for" $self "name" $name "namespace" "" "rules" (include "rouse.operator.kindRules" . | trim)) }}
{{- end }}
{{- if include "rouse.attaches" . }}
{{- $name := printf "%s-attach" (include "rouse.name" $self) }}
{{ include "rouse.role" (dict "for" $self "name" $name "namespace" "" "rules" (include "rouse.operator.attachRules" . | trim)) }}
{{- end }}
{{- if .Values.ingressServices.enabled }}
{{- $role := dict "for" $self "name" (printf "%s-ingress" (include "rouse.name" $self)) "rules" (include "rouse.operator.ingressRules" . | trim) }}
{{- range include "rouse.watched" $self | splitList "," }}
{{ include "rouse.role" (set $role "namespace" .) }}
{{- end }}
{{- end }}
{{- end }}
