# For a service with a schema: it logs in as its own role, and is given no other password.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configurations: [suffix.yaml]
patches:
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: MOORAGE_DATABASE, value: "postgresql://moorage_$(SERVICE)@$(DATABASE)"}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: moorage-keys, key: password}}}
