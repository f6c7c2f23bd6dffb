resources: [../../parts/replica]
components: [../../parts/database]
nameSuffix: -proxy
labels:
  - {pairs: {app.kubernetes.io/component: proxy}, includeSelectors: true}
patches:
  - target: {kind: Service}
    patch: |
      - {op: add, path: /spec/ports/-, value: {name: relay, port: 7001}}
  - target: {kind: HorizontalPodAutoscaler} # one replica leads and the others pass calls on, so more would not help
    patch: |
      - {op: replace, path: /spec/maxReplicas, value: 2}
