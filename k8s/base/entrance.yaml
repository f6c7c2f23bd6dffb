# The one way in, for users, hosts and requests to users' services.
apiVersion: v1
kind: Service
metadata:
  name: moorage
spec:
  selector: {app.kubernetes.io/component: envoy}
  ports:
    - {name: api, port: 3700}
    - {name: services, port: 3701}
    - {name: http, port: 80}
    - {name: https, port: 443}
