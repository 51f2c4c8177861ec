apiVersion: v2
name: rouse
description: Lets HTTP services sleep at zero replicas, and wakes them on the first request
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
keywords: [keda, http, scale-to-zero]
