# An address for each pod, for Kafka clients outside the cluster. `kubectl apply` of the directory above leaves it out.
# The port also serves the HTTP API, SQS and the console, so list your clients' networks in place of 192.0.2.0/24.
# Each address needs a DNS name, in the certificate and in FABRIQ_KAFKA_ADVERTISE: see docs/kafka.md.
apiVersion: v1
kind: Service
metadata:
  name: fabriq-kafka-0
  labels: {app.kubernetes.io/name: fabriq}
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: [192.0.2.0/24]
  selector: {app.kubernetes.io/name: fabriq, statefulset.kubernetes.io/pod-name: fabriq-0}
  ports:
    - {name: kafka, port: 7400, targetPort: https}
---
apiVersion: v1
kind: Service
metadata:
  name: fabriq-kafka-1
  labels: {app.kubernetes.io/name: fabriq}
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: [192.0.2.0/24]
  selector: {app.kubernetes.io/name: fabriq, statefulset.kubernetes.io/pod-name: fabriq-1}
  ports:
    - {name: kafka, port: 7400, targetPort: https}
---
apiVersion: v1
kind: Service
metadata:
  name: fabriq-kafka-2
  labels: {app.kubernetes.io/name: fabriq}
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: [192.0.2.0/24]
  selector: {app.kubernetes.io/name: fabriq, statefulset.kubernetes.io/pod-name: fabriq-2}
  ports:
    - {name: kafka, port: 7400, targetPort: https}
