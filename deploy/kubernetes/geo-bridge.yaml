# Leave this file out if you do not use geo-bridge. Its pods start once the Secrets `geo-bridge` and `geo-bridge-tls` exist.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: geo-bridge
  labels: {app.kubernetes.io/name: geo-bridge}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: geo-bridge}
  template:
    metadata:
      labels: {app.kubernetes.io/name: geo-bridge}
    spec:
      # Services would become variables such as GEO_BRIDGE_PORT, among those that the bridge reads its settings from.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: geo-bridge}
      containers:
        - name: geo-bridge
          image: fabriq:local
          # The bridge exits while there is no cluster. Waiting here keeps the pod out of CrashLoopBackOff, and a
          # liveness probe would end the wait.
          command:
            - sh
            - -c
            - |
              trap exit TERM
              until fabriq cluster status --request-timeout 3s >/dev/null; do sleep 2; done
              exec geo-bridge serve
          env:
            - {name: FABRIQ_URL_FILE, value: /etc/fabriq/url}
            - {name: GEO_BRIDGE_LISTEN, value: "0.0.0.0:7500"}
            - {name: GEO_BRIDGE_HTTP_CERT, value: /run/tls/tls.crt}
            - {name: GEO_BRIDGE_HTTP_KEY, value: /run/tls/tls.key}
            - {name: GEO_BRIDGE_LOG_FORMAT, value: json}
          ports:
            - {name: https, containerPort: 7500}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: key, mountPath: /etc/fabriq, readOnly: true}
            - {name: tls, mountPath: /run/tls, readOnly: true}
      volumes:
        - name: key
          secret: {secretName: geo-bridge, defaultMode: 0440}
        - name: tls
          secret: {secretName: geo-bridge-tls, defaultMode: 0440}
---
# The API and the map, on whichever bridges are ready.
apiVersion: v1
kind: Service
metadata:
  name: geo-bridge
  labels: {app.kubernetes.io/name: geo-bridge}
spec:
  selector: {app.kubernetes.io/name: geo-bridge}
  ports:
    - {name: https, port: 7500, targetPort: https}
---
# Lets Prometheus find every bridge, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: geo-bridge-pods
  labels: {app.kubernetes.io/name: geo-bridge}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: geo-bridge}
  ports:
    - {name: https, port: 7500, targetPort: https}
