# Headless, so that callers see every replica and balance each call. A cluster IP would pin a connection to one.
apiVersion: v1
kind: Service
metadata:
  name: moorage
spec:
  clusterIP: None
  ports:
    - {name: grpc, port: 7000}
