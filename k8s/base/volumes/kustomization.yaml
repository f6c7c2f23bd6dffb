resources: [../../parts/replica]
components: [../../parts/database]
nameSuffix: -volumes
labels:
  - {pairs: {app.kubernetes.io/component: volumes}, includeSelectors: true}
