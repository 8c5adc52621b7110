# No pod founds a cluster by itself, so one that has lost its volume can only join. To start a new cluster, once:
#   kubectl exec fabriq-0 -- touch /var/lib/fabriq/found
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fabriq
  labels: {app.kubernetes.io/name: fabriq}
spec:
  replicas: 3
  serviceName: fabriq-nodes
  # A node is ready only with a majority, so after a full stop the first pod cannot be waited for.
  podManagementPolicy: Parallel
  # Kubernetes would go by readiness, which does not say that a node's copies are whole, and with `Parallel` it may stop
  # one pod while another is down. So a change here restarts nothing: run `roll`, which is beside this file.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {app.kubernetes.io/name: fabriq}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fabriq}
    spec:
      # Services would become variables such as FABRIQ_PORT, among those that the programs read their settings from.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        # Remove this one if the machines have no zone label: no pod would be scheduled.
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app.kubernetes.io/name: fabriq}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: fabriq}
      containers:
        - name: fabriq
          image: fabriq:local
          command:
            - fabriq
            - serve
            - --data-dir=/var/lib/fabriq
            - --secret-file=/etc/fabriq/secret
            - --listen=0.0.0.0:7400
            - --advertise=$(POD_NAME).$(DOMAIN):7400
            - --join=fabriq-0.$(DOMAIN):7400,fabriq-1.$(DOMAIN):7400,fabriq-2.$(DOMAIN):7400
            - --http-cert=/run/tls/tls.crt
            - --http-key=/run/tls/tls.key
            - --stop-delay=5s
            - --log-format=json
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: DOMAIN
              value: fabriq-nodes.$(POD_NAMESPACE).svc.cluster.local
            # From 1.35 on, Kubernetes copies this label from the machine to the pod. Before that it is empty: no zone.
            - name: FABRIQ_ZONE
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}
            # For Kafka clients outside the cluster, with the Services of kafka/outside.yaml.
            #- name: FABRIQ_KAFKA_ADVERTISE
            #  value: "fabriq-0.$(DOMAIN):7400=kafka-0.example.com:7400,\
            #    fabriq-1.$(DOMAIN):7400=kafka-1.example.com:7400,\
            #    fabriq-2.$(DOMAIN):7400=kafka-2.example.com:7400"
            # For `kubectl exec`.
            - name: FABRIQ_URL_FILE
              value: /var/lib/fabriq/client.url
          ports:
            - {name: quic, containerPort: 7400, protocol: UDP}
            - {name: https, containerPort: 7400, protocol: TCP}
          # /healthz passes while a node waits for the others, so only a stuck one is restarted.
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/fabriq}
            - {name: secret, mountPath: /etc/fabriq, readOnly: true}
            - {name: tls, mountPath: /run/tls, readOnly: true}
      volumes:
        - name: secret
          secret: {secretName: fabriq, defaultMode: 0440}
        - name: tls
          secret: {secretName: fabriq-tls, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
