resources: [../../parts/replica]
nameSuffix: -envoy
labels:
  - {pairs: {app.kubernetes.io/component: envoy}, includeSelectors: true}
patches:
  - path: deployment.yaml
  - target: {kind: Service}
    patch: |
      - {op: replace, path: /spec/ports, value: [{name: api, port: 3700}, {name: hosts, port: 3702}]}
