apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - accounts
  - offers
  - instances
  - volumes
  - jobs
  - logs
  - proxy
  - metrics
  - ledger
  - gateway
  - console
  - envoy
  - entrance.yaml
  - migration.yaml
  - network-policies.yaml
labels:
  - {pairs: {app.kubernetes.io/name: moorage}, includeSelectors: true}
# Their names end in a digest, so a change rolls every Deployment.
configMapGenerator:
  - name: moorage-settings
    literals:
      - MOORAGE_HOST=0.0.0.0
      - MOORAGE_PORT=3700
      - MOORAGE_SHUTDOWN_DELAY=15s
secretGenerator:
  - name: moorage-config # for settings that no variable can hold, such as `projects`
    literals: ["config.yml={}"]
