resources: [../../parts/replica]
components: [../../parts/database]
nameSuffix: -metrics
labels:
  - {pairs: {app.kubernetes.io/component: metrics}, includeSelectors: true}
