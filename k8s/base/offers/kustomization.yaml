resources: [../../parts/replica]
components: [../../parts/database]
nameSuffix: -offers
labels:
  - {pairs: {app.kubernetes.io/component: offers}, includeSelectors: true}
