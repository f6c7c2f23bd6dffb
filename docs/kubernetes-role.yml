# All that Moorage needs of a cluster. Pods and claims go into the namespace `moorage`.
apiVersion: v1
kind: Namespace
metadata: {name: moorage}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: moorage, namespace: moorage}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: moorage, namespace: moorage}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [pods/exec, pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, create, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: moorage, namespace: moorage}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage}
subjects: [{kind: ServiceAccount, name: moorage, namespace: moorage}]
---
# What is free on a node is what it has, less what every namespace's pods have asked for.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: moorage}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: moorage}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorage}
subjects: [{kind: ServiceAccount, name: moorage, namespace: moorage}]
