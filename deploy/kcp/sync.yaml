# Apply this in the provider's workspace, beside the export `widgets`. The syncer needs no rights in
# the tenants' workspaces.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kcp-kube-sync
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kcp-kube-sync
rules:
  # Without related objects that travel up, `delete` can go, and `create` unless events are claimed.
  - apiGroups: [apis.kcp.io]
    resources: [apiexports/content]
    resourceNames: [widgets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [apis.kcp.io]
    resources: [apiexportendpointslices]
    resourceNames: [widgets]
    verbs: [list, watch]
  # Tells the storage version of an API that has several.
  - apiGroups: [apis.kcp.io]
    resources: [apiresourceschemas]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kcp-kube-sync
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kcp-kube-sync
subjects:
  - kind: ServiceAccount
    name: kcp-kube-sync
    namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kcp-kube-sync
  namespace: default
rules:
  # RBAC cannot hold a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kcp-kube-sync-widgets]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kcp-kube-sync
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kcp-kube-sync
subjects:
  - kind: ServiceAccount
    name: kcp-kube-sync
    namespace: default
