apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage
spec:
  template:
    spec:
      securityContext:
        sysctls: # for gateways' ports
          - {name: net.ipv4.ip_unprivileged_port_start, value: "80"}
      containers:
        - name: moorage
          env:
            - {name: PORT, value: "3700"}
          ports:
            - {containerPort: 7000, $patch: delete}
            - {name: api, containerPort: 3700}
            - {name: services, containerPort: 3701}
            - {name: hosts, containerPort: 3702}
            - {name: http, containerPort: 80}
            - {name: https, containerPort: 443}
          startupProbe:
            grpc: null
            tcpSocket: {port: 3703}
          readinessProbe:
            grpc: null
            httpGet: {port: 3703, path: /ready}
          livenessProbe:
            grpc: null
            tcpSocket: {port: 3703}
