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
    - {name: http, port: 7400, protocol: TCP, targetPort: http}
---
# The HTTP API, SQS and the console, and the bridges, on whichever pods are ready.
apiVersion: v1
kind: Service
metadata:
  name: fabriq
  labels: {app.kubernetes.io/name: fabriq}
spec:
  selector: {app.kubernetes.io/name: fabriq}
  ports:
    - {name: http, port: 7400, targetPort: http}
    - {name: bridge, port: 7500, targetPort: bridge}
