# Every shard has three copies and needs two, however many pods there are.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fabriq
  labels: {app.kubernetes.io/name: fabriq}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: fabriq}
