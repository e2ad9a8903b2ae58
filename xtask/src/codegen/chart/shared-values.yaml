# No image is published: build them with `cargo xtask image --registry REGISTRY` and push them.
image:
  # Each controller's image is <registry>/<binary>:<tag>.
  registry: $REGISTRY
  # Empty means the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

crds:
  # Install and upgrade the CRDs of the enabled controllers. An uninstall keeps them.
  install: true
