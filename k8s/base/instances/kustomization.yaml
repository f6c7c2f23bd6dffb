resources: [../../parts/replica]
components: [../../parts/database]
nameSuffix: -instances
labels:
  - {pairs: {app.kubernetes.io/component: instances}, includeSelectors: true}
