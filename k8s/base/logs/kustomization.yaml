resources: [../../parts/replica]
components: [../../parts/database, ../../parts/blobs]
nameSuffix: -logs
labels:
  - {pairs: {app.kubernetes.io/component: logs}, includeSelectors: true}
