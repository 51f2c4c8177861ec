apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: /run/cluster/kubeconfig}
clusterCIDR: 10.244.0.0/16
oomScoreAdj: 0
# Zeroes leave the limits of connection tracking alone, since some of those are the whole machine's.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
