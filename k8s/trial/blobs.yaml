apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: moorage-blobs
spec:
  accessModes: [ReadWriteMany] # on a cluster of one node, ReadWriteOnce will do
  resources:
    requests: {storage: 20Gi}
