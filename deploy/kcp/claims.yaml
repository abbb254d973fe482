# For `claims --single`. Apply this in the workspace that it works on.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kcp-kube-claims
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kcp-kube-claims
rules:
  # An export can claim any resource.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kcp-kube-claims
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kcp-kube-claims
subjects:
  - kind: ServiceAccount
    name: kcp-kube-claims
    namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kcp-kube-claims
  namespace: default
rules:
  # RBAC cannot hold a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kcp-kube-claims]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kcp-kube-claims
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kcp-kube-claims
subjects:
  - kind: ServiceAccount
    name: kcp-kube-claims
    namespace: default
