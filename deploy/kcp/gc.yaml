# For `gc --single`. Apply this in the workspace that it works on.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kcp-kube-gc
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kcp-kube-gc
rules:
  # Any object can have an owner, and any can be one.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, watch, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kcp-kube-gc
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kcp-kube-gc
subjects:
  - kind: ServiceAccount
    name: kcp-kube-gc
    namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kcp-kube-gc
  namespace: default
rules:
  # RBAC cannot hold a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kcp-kube-gc]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kcp-kube-gc
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kcp-kube-gc
subjects:
  - kind: ServiceAccount
    name: kcp-kube-gc
    namespace: default
