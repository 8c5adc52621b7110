# Does what 30-fabriq.conf does, on Kubernetes machines whose files you cannot change. The two limits belong to the
# machine, so no pod can set them for itself, and this one has to be privileged. It never lowers them.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fabriq-sysctl
  namespace: kube-system
  labels: {app.kubernetes.io/name: fabriq-sysctl}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fabriq-sysctl}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fabriq-sysctl}
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      initContainers:
        - name: raise
          image: fabriq:local
          command:
            - sh
            - -ec
            - |
              for limit in /proc/sys/net/core/rmem_max /proc/sys/net/core/wmem_max; do
                [ "$(cat $limit)" -ge 4194304 ] || echo 4194304 >$limit
              done
          securityContext: {privileged: true, runAsUser: 0}
      containers:
        # A DaemonSet's pod may not end.
        - name: rest
          image: fabriq:local
          command: [sleep, infinity]
          resources:
            requests: {cpu: 1m, memory: 4Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      terminationGracePeriodSeconds: 1
