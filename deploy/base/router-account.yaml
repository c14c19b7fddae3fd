# The Secret `baton` is in no manifest, so that no apply can empty it. The first
# router's `init-secret` makes whichever of api-key, admin-key and worker-secret
# is missing, at random; workers wait until then.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: baton-router
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: baton-router
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [baton]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: baton-router
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: baton-router
subjects:
  - kind: ServiceAccount
    name: baton-router
