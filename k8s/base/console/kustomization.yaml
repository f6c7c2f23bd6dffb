resources: [../../parts/replica]
nameSuffix: -console
labels:
  - {pairs: {app.kubernetes.io/component: console}, includeSelectors: true}
patches:
  - target: {kind: Service}
    patch: |
      - {op: add, path: /spec/ports/-, value: {name: http-pages, port: 7001}}
