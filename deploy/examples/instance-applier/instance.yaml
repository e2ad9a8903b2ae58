apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
apiVersion: cosmo-workspace.github.io/v1alpha1
kind: Instance
metadata:
  name: front
  namespace: shop
spec:
  template:
    name: website
  vars:
    GREETING: 'Café "Zoë": open # late'
    REPLICAS: "2"
  override:
    patchesJson6902:
      - target:
          apiVersion: v1
          kind: Service
          name: web
        patch: '[{"op": "add", "path": "/spec/sessionAffinity", "value": "ClientIP"}]'
