# Moorage on your PostgreSQL and S3, with mutual TLS. Replace each `example`. See docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: moorage
resources: [../base]
images:
  - {name: moorage, newName: registry.example.com/moorage, newTag: 0.1.0}
configMapGenerator:
  - name: moorage-settings
    behavior: merge
    literals:
      - DATABASE=postgres.example.com:5432/moorage?sslmode=require
      - DATABASE_OWNER=moorage
      - MOORAGE_ADDRESS=moorage.example.com
      - MOORAGE_BLOBS=s3://example-bucket/moorage
      - MOORAGE_S3_ENDPOINT=https://s3.example.com # without it, AWS
      - MOORAGE_MUTUAL_TLS=true
patches:
  - target: {kind: Service, name: moorage, labelSelector: "!app.kubernetes.io/component"}
    patch: |
      - {op: add, path: /spec/type, value: LoadBalancer}
  - target: {kind: Deployment}
    patch: |
      - {op: remove, path: /spec/replicas} # or each `apply` would undo the autoscaler, whose least is 2
      - {op: replace, path: /spec/template/spec/containers/0/resources/requests, value: {cpu: 250m, memory: 256Mi}}
  - target: {kind: Deployment, labelSelector: moorage/blobs}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/envFrom/-
        value: {secretRef: {name: moorage-s3, optional: true}}
