apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  # With MOORAGE_SHUTDOWN_DELAY this outlasts a DNS cache of 30 s, so callers know a new replica before an old one goes.
  minReadySeconds: 20
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # the Service `moorage` would set MOORAGE_PORT
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: moorage}
      containers:
        - name: moorage
          image: moorage
          args:
            - serve
            - $(SERVICE)
            - --listen=0.0.0.0:$(PORT)
            - --advertise=$(POD_IP)
            - --peers=moorage-{service}:7000
            - --peer=envoy=moorage-envoy:3700
            - --config=/etc/moorage/config.yml
          envFrom:
            - configMapRef: {name: moorage-settings}
          env:
            - name: SERVICE
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['app.kubernetes.io/component']"}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: PORT, value: "7000"}
          ports:
            - {name: grpc, containerPort: 7000}
          startupProbe: # long, since a service waits for the migration
            grpc: {port: 7002, service: live}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 200
          readinessProbe:
            grpc: {port: 7002}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 7002, service: live}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          resources:
            requests: {cpu: 50m, memory: 160Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/moorage}
            - {name: keys, mountPath: /var/lib/moorage/keys, readOnly: true}
            - {name: config, mountPath: /etc/moorage, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: config
          secret: {secretName: moorage-config, defaultMode: 0440}
        - name: keys
          secret:
            secretName: moorage-keys
            defaultMode: 0440
            items: # and none of the passwords
              - {key: service.key, path: service.key}
              - {key: encryption.key, path: encryption.key}
              - {key: installation.key, path: installation.key}
              - {key: ca.key, path: ca.key}
              - {key: ca.crt, path: ca.crt}
