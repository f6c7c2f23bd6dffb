resources: [../../parts/replica]
components: [../../parts/database]
nameSuffix: -accounts
labels:
  - {pairs: {app.kubernetes.io/component: accounts}, includeSelectors: true}
