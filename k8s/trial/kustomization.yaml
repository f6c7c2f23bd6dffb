# Moorage with a PostgreSQL of its own, and a shared volume for logs and uploads. See docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: moorage
resources: [../base, postgres.yaml, blobs.yaml]
images:
  - {name: moorage, newName: moorage, newTag: 0.1.0}
configMapGenerator:
  - name: moorage-settings
    behavior: merge
    literals:
      - DATABASE=moorage-postgres/postgres
      - DATABASE_OWNER=postgres
      - MOORAGE_ADDRESS=moorage.moorage.svc
      - MOORAGE_BLOBS=/blobs
patches:
  - target: {kind: Deployment, labelSelector: moorage/blobs}
    patch: |
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: blobs, persistentVolumeClaim: {claimName: moorage-blobs}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: blobs, mountPath: /blobs}
