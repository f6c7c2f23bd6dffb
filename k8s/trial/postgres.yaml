# One server, with no standby and no backup.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: moorage-postgres
spec:
  serviceName: moorage-postgres
  selector:
    matchLabels: &labels {app.kubernetes.io/name: moorage, app.kubernetes.io/component: postgres}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999 # the image's `postgres`
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch # or the kubelet would open up a folder that PostgreSQL wants private
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:15-bookworm
          command:
            - sh
            - -ec
            - |
              if [ ! -d /data/postgres ]; then
                rm -rf /data/draft
                initdb /data/draft --username=postgres --pwfile=/keys/password-owner --auth=scram-sha-256 --encoding=UTF8
                echo "host all all all scram-sha-256" >> /data/draft/pg_hba.conf
                mv /data/draft /data/postgres
              fi
              chmod 700 /data/postgres
              exec postgres -D /data/postgres -k /tmp -c listen_addresses='*' -c max_connections=400
          ports:
            - {name: postgres, containerPort: 5432}
          readinessProbe:
            exec: {command: [pg_isready, --host=/tmp]}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: keys
          secret:
            secretName: moorage-keys
            defaultMode: 0440
            items: [{key: password-owner, path: password-owner}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: moorage-postgres
spec:
  selector: {app.kubernetes.io/name: moorage, app.kubernetes.io/component: postgres}
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: moorage-postgres
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: moorage, app.kubernetes.io/component: postgres}
  ingress:
    - ports: [{port: 5432}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: moorage}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [migrate, accounts, offers, instances, volumes, jobs, logs, proxy, metrics, ledger]
