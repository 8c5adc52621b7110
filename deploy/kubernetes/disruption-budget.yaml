# Every shard has three copies and needs two, however many pods there are. So no eviction is allowed while a node is down.
#
# This counts ready pods, and a node is ready as soon as it can serve, which may be before its own copies are whole.
# Between two drains, run `roll`, which waits for that.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fabriq
  labels: {app.kubernetes.io/name: fabriq}
spec:
  maxUnavailable: 1
  # Without a majority no pod is ready, and those that still run are the ones to keep.
  unhealthyPodEvictionPolicy: IfHealthyBudget
  selector:
    matchLabels: {app.kubernetes.io/name: fabriq}
