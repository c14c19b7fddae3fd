# What `baton scale`, `drain` and `autoscale` need. Bind the Role to people too.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: baton-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: baton-operator
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments/scale]
    verbs: [get, patch]
  # The annotation controller.kubernetes.io/pod-deletion-cost chooses which
  # pods go first.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: baton-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: baton-operator
subjects:
  - kind: ServiceAccount
    name: baton-operator
