# Who may call whom. A pod that none of these opens, such as the migration's, takes no connection.
# Kustomize adds the label of Moorage's pods to each `matchLabels`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorage}
spec:
  podSelector: {matchLabels: {}}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorage-accounts}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: accounts}}
  ingress:
    - ports: [{port: 7000}]
      from:
        - podSelector:
            matchLabels: {}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [accounts, offers, instances, volumes, jobs, logs, proxy, metrics, ledger, gateway, console, envoy]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorage-offers}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: offers}}
  ingress:
    - ports: [{port: 7000}]
      from:
        - podSelector:
            matchLabels: {}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [instances, volumes, jobs, metrics, ledger, gateway, envoy]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorage-instances}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: instances}}
  ingress:
    - ports: [{port: 7000}]
      from:
        - podSelector:
            matchLabels: {}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [volumes, jobs, metrics, ledger, gateway, envoy]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorage-volumes}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: volumes}}
  ingress:
    - ports: [{port: 7000}]
      from:
        - podSelector:
            matchLabels: {}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [jobs, metrics, ledger, gateway, envoy]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorage-jobs}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: jobs}}
  ingress:
    - ports: [{port: 7000}]
      from:
        - podSelector:
            matchLabels: {}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [logs, proxy, metrics, ledger, gateway, envoy]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorage-logs}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: logs}}
  ingress:
    - ports: [{port: 7000}]
      from:
        - podSelector:
            matchLabels: {}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [metrics, gateway, envoy]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorage-proxy}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: proxy}}
  ingress:
    - ports: [{port: 7000}]
      from:
        - podSelector:
            matchLabels: {}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [proxy, metrics, ledger, gateway, envoy]
    - ports: [{port: 7001}]
      from:
        - podSelector:
            matchLabels: {}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [proxy, envoy]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorage-metrics}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: metrics}}
  ingress:
    - ports: [{port: 7000}]
      from:
        - podSelector:
            matchLabels: {}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [metrics, ledger, gateway, envoy]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorage-ledger}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: ledger}}
  ingress:
    - ports: [{port: 7000}]
      from:
        - podSelector:
            matchLabels: {}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [metrics, ledger, gateway, envoy]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorage-gateway}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: gateway}}
  ingress:
    - ports: [{port: 7000}]
      from:
        - podSelector:
            matchLabels: {}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [metrics, envoy]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorage-console}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: console}}
  ingress:
    - ports: [{port: 7000}]
      from:
        - podSelector:
            matchLabels: {}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [metrics, envoy]
    - ports: [{port: 7001}]
      from:
        - podSelector:
            matchLabels: {}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [envoy]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorage-envoy}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: envoy}}
  ingress:
    - ports: [{port: 3700}, {port: 3701}, {port: 80}, {port: 443}] # from anywhere
    - ports: [{port: 3702}]
      from:
        - podSelector:
            matchLabels: {}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [instances]
