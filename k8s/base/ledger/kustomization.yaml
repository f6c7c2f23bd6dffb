resources: [../../parts/replica]
components: [../../parts/database]
nameSuffix: -ledger
labels:
  - {pairs: {app.kubernetes.io/component: ledger}, includeSelectors: true}
