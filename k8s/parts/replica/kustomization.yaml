# What every service has. Each folder of base/ takes a copy, and gives it a suffix and a `component` label.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, scaling.yaml]
