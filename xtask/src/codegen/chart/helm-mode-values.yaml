# A second container that installs Fleet with Helm. It holds cluster-admin.
helmInstall:
  enabled: false
  image:
    repository: ""
    tag: ""
    digest: ""
  resources: {}
  extraArgs: []
