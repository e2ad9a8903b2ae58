# A Cluster that the RancherServer selects. A real one also names its control plane and infrastructure.
apiVersion: v1
kind: Namespace
metadata:
  name: shops
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: checkout
  namespace: shops
  labels:
    rancher: main
    env: prod
spec:
  paused: false
