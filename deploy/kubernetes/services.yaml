# Gives each pod its lasting name. Nodes must find each other before any is ready.
apiVersion: v1
kind: Service
metadata:
  name: fabriq-nodes
  labels: {app.kubernetes.io/name: fabriq}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: fabriq}
  ports:
    - {name: quic, port: 7400, protocol: UDP, targetPort: quic}
    - {name: https, port: 7400, protocol: TCP, targetPort: https}
---
# The HTTP API, SQS and the console, on whichever pods are ready.
apiVersion: v1
kind: Service
metadata:
  name: fabriq
  labels: {app.kubernetes.io/name: fabriq}
spec:
  selector: {app.kubernetes.io/name: fabriq}
  ports:
    - {name: https, port: 7400, targetPort: https}
