# Apply this first. The manifests in this folder are for the Kubernetes cluster that runs the pods.
apiVersion: v1
kind: Namespace
metadata:
  name: kcp-kube
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
