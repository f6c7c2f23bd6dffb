# The service's suffix turns the key `password` into `password-jobs`.
nameSuffix:
  - {kind: Deployment, path: spec/template/spec/containers/env/valueFrom/secretKeyRef/key}
