# A Rancher, and the Clusters to register with it. Put in your own URL and API token.
apiVersion: v1
kind: Secret
metadata:
  name: rancher-credentials
  namespace: rancher-registrar-system
stringData:
  token: token-abcde:replace-me
---
apiVersion: rancher.flotilla.dev/v1alpha1
kind: RancherServer
metadata:
  name: main
spec:
  url: https://rancher.example.com
  credentialsSecretRef:
    namespace: rancher-registrar-system
    name: rancher-credentials
  clusterSelector:
    matchLabels:
      rancher: main
  copyLabels: [env]
