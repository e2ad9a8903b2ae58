apiVersion: cosmo-workspace.github.io/v1alpha1
kind: Template
metadata:
  name: website
spec:
  description: A static page behind a Service
  requiredVars:
    - var: GREETING
    - var: IMAGE
      default: nginx:1.29
    - var: REPLICAS
      default: "1"
  rawYaml: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: page
    data:
      index.html: |
        <h1>{{GREETING}}</h1>
    ---
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: web
    spec:
      replicas: {{REPLICAS}}
      selector:
        matchLabels:
          app: '{{INSTANCE}}'
      template:
        metadata:
          labels:
            app: '{{INSTANCE}}'
        spec:
          containers:
            - name: web
              image: {{IMAGE}}
              volumeMounts:
                - name: page
                  mountPath: /usr/share/nginx/html
          volumes:
            - name: page
              configMap:
                name: '{{INSTANCE}}-page'
    ---
    apiVersion: v1
    kind: Service
    metadata:
      name: web
    spec:
      selector:
        app: '{{INSTANCE}}'
      ports:
        - port: 80
