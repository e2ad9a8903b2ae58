# One provider, and a team that asks for a DNS server of its own.
apiVersion: bindy.firestoned.io/v1beta1
kind: ClusterBind9Provider
metadata:
  name: shared-dns
spec:
  version: "9.18"
  global:
    recursion: false
    allowQuery: [any]
    dnssec:
      validation: false
---
apiVersion: v1
kind: Namespace
metadata:
  name: dns-team
---
apiVersion: bindy.firestoned.io/v1beta1
kind: Bind9Instance
metadata:
  name: ns1
  namespace: dns-team
spec:
  clusterRef: shared-dns
  role: primary
  # Zones that you add live on this claim, and so outlast a restart.
  storage:
    storageType: persistentVolumeClaim
    persistentVolumeClaim:
      size: 1Gi
