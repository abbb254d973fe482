# Syncs the export `widgets` to the cluster that the pods run in. Needs the Secret kcp-kube-sync,
# whose key `kubeconfig` is for the service account of ../kcp/sync.yaml in the provider's workspace.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kcp-kube-sync
  namespace: kcp-kube
data:
  # The pods read this when they start, so restart them after a change.
  config.yaml: |
    id: widgets
    namespaceTemplate: "{cluster}-{namespace}"
    resources:
      - resource: widgets.example.io
        relatedUp:
          - resource: secrets
            pointer: /status/secret
  target.kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: target
    contexts:
      - name: target
        context: {cluster: target, user: pod}
    clusters:
      - name: target
        cluster:
          server: https://kubernetes.default.svc
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    users:
      - name: pod
        user:
          tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kcp-kube-sync
  namespace: kcp-kube
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kcp-kube-sync
rules:
  # The same for each synced resource, and for each whose related objects travel down.
  - apiGroups: [example.io]
    resources: [widgets]
    verbs: [get, list, watch, create, patch, delete]
  # Only for `relatedUp`. It lets the syncer read every Secret of this cluster.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  # With these, empty namespaces stay. Removing them takes `delete` here and `list` on every
  # namespaced resource. `adoptExisting` takes `patch`.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create]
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
    namespace: kcp-kube
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kcp-kube-sync
  namespace: kcp-kube
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: kcp-kube-sync
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kcp-kube-sync
    spec:
      serviceAccountName: kcp-kube-sync
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: sync
          image: kcp-kube:0.1.0
          args:
            - sync
            - --config=/etc/kcp-kube/config.yaml
            - --target-kubeconfig=/etc/kcp-kube/target.kubeconfig
            - --endpoint-slice=widgets
            - --kubeconfig=/etc/kcp/kubeconfig
            - --leader-elect
            - --listen=:8080
            - --log-format=json
          ports:
            - name: http
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
          livenessProbe:
            httpGet:
              path: /livez
              port: http
          # A starting point: memory grows with the number of objects that are watched.
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: kcp
              mountPath: /etc/kcp
              readOnly: true
            - name: config
              mountPath: /etc/kcp-kube
              readOnly: true
      volumes:
        - name: kcp
          secret:
            secretName: kcp-kube-sync
        - name: config
          configMap:
            name: kcp-kube-sync
