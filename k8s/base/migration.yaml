# Only this logs in as the database's owner. New replicas wait until it is done, and old ones go on meanwhile.
apiVersion: batch/v1
kind: Job
metadata:
  name: moorage-migrate
spec:
  backoffLimit: 10
  ttlSecondsAfterFinished: 600 # a Job cannot be changed, so it must be gone by the next upgrade
  template:
    metadata:
      labels: {app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: moorage
          image: moorage
          args: [migrate, --roles=/keys]
          envFrom:
            - configMapRef: {name: moorage-settings}
          env:
            - {name: MOORAGE_DATABASE, value: "postgresql://$(DATABASE_OWNER)@$(DATABASE)"}
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: moorage-keys, key: password-owner}
          resources:
            requests: {cpu: 50m, memory: 160Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: keys
          secret: {secretName: moorage-keys, defaultMode: 0440}
