apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: moorage
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: moorage}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: moorage
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: moorage}
  minReplicas: 2
  maxReplicas: 4 # each replica holds connections to PostgreSQL
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 500m} # a replica can use about one core
