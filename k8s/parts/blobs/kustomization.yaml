# For a service that keeps logs or uploads. An overlay finds it by this label, and gives it a volume or credentials.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
labels:
  - pairs: {moorage/blobs: "true"}
