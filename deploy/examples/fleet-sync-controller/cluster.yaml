# A Cluster of a class in another namespace. It is registered once its control plane is initialised.
# With Cluster API running, the class also needs its templates, and the last two objects are made from those.
apiVersion: v1
kind: Namespace
metadata:
  name: cluster-classes
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  namespace: cluster-classes
  name: small
  labels: {cni: calico}
spec:
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: small}
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: DockerClusterTemplate, name: small}
---
apiVersion: v1
kind: Namespace
metadata:
  name: shops
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  namespace: shops
  name: lisbon
  labels: {fleet: import, env: prod}
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [10.42.0.0/16]
  topology:
    classRef: {namespace: cluster-classes, name: small}
    version: v1.34.3
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: lisbon}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DockerCluster, name: lisbon}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  namespace: shops
  name: lisbon
spec:
  replicas: 3
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DockerMachineTemplate, name: lisbon}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DockerCluster
metadata:
  namespace: shops
  name: lisbon
spec:
  controlPlaneEndpoint: {host: lisbon.example.com, port: 6443}
