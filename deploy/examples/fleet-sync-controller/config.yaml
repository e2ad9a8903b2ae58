# Registers the Clusters that are labelled fleet=import, or whose namespace is.
apiVersion: addons.cluster.x-k8s.io/v1alpha1
kind: FleetAddonConfig
metadata:
  name: fleet-addon-config
spec:
  clusterClass:
    patchResource: true
    setOwnerReferences: true
  cluster:
    selector:
      matchLabels: {fleet: import}
    namespaceSelector:
      matchLabels: {fleet: import}
    patchResource: true
    setOwnerReferences: true
    applyClassGroup: true
    hostNetwork: true
