# Needs the Secret kcp-kube-claims, whose key `kubeconfig` is a shard admin's: kcp lets no role grant a
# watch across workspaces. For one workspace, write --single in place of --all-shards, and use the
# service account of ../kcp/claims.yaml. The pods need no rights in this cluster.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kcp-kube-claims
  namespace: kcp-kube
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: kcp-kube-claims
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kcp-kube-claims
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: claims
          image: kcp-kube:0.1.0
          args:
            - claims
            - --all-shards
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
              memory: 128Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: kcp
              mountPath: /etc/kcp
              readOnly: true
      volumes:
        - name: kcp
          secret:
            secretName: kcp-kube-claims
