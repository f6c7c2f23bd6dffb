resources: [../../parts/replica]
components: [../../parts/database, ../../parts/blobs]
nameSuffix: -jobs
labels:
  - {pairs: {app.kubernetes.io/component: jobs}, includeSelectors: true}
