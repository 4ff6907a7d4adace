# Needs the secret ringway-key, and `ringway init` after the first start: see docs/guides/deploying.md.
apiVersion: v1
kind: Service
metadata:
  name: ringway
spec:
  clusterIP: None
  # A node becomes ready only after it has found the others.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: ringway
  ports:
    - { name: control, port: 7420, protocol: UDP }
    - { name: data, port: 7421, protocol: UDP }
    - { name: admin, port: 7411, protocol: TCP }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ringway
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: ringway
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ringway
spec:
  serviceName: ringway
  replicas: 5
  # No pod is ready before `ringway init`, or without most arbiters, so none may wait for another.
  podManagementPolicy: Parallel
  # Time for a restarted pod to become an arbiter again before the next one stops.
  minReadySeconds: 5
  selector:
    matchLabels:
      app.kubernetes.io/name: ringway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ringway
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7411"
    spec:
      # Service links would be variables named RINGWAY_*.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # A leave takes a few seconds, and then as long as its state needs: here up to 30 GiB at 1 Gbit/s.
      terminationGracePeriodSeconds: 300
      securityContext:
        runAsNonRoot: true
        runAsUser: 7420
        runAsGroup: 7420
        fsGroup: 7420
        # This profile forbids io_uring, so the node runs on mio.
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: ringway
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: ringway
      containers:
        # Add your application as a second container. It attaches at 127.0.0.1:7410.
        - name: ringway
          image: ringway:0.1.0
          args: [run]
          env:
            # An arbiter's seat follows its volume to a new address only under the same name.
            - name: RINGWAY_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: RINGWAY_ADVERTISE
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - name: RINGWAY_ZONE
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['topology.kubernetes.io/zone']" }
            - { name: RINGWAY_JOIN, value: ringway }
            - { name: RINGWAY_KEY_FILE, value: /etc/ringway/cluster.key }
            - { name: RINGWAY_DATA_DIR, value: /var/lib/ringway/node }
            # "[::]:7411" where pods have only IPv6.
            - { name: RINGWAY_ADMIN, value: "0.0.0.0:7411" }
            - { name: RINGWAY_LOG_FORMAT, value: json }
            # Pods share the host's cores and cannot see each other's pins.
            - { name: RINGWAY_SHARDS, value: "1" }
            - { name: RINGWAY_PINNING, value: "off" }
          ports:
            - { name: control, containerPort: 7420, protocol: UDP }
            - { name: data, containerPort: 7421, protocol: UDP }
            - { name: admin, containerPort: 7411, protocol: TCP }
          livenessProbe:
            httpGet: { path: /livez, port: admin }
            periodSeconds: 10
          # A rollout stops at the first pod whose application does not attach. Pods that only
          # route take plain /readyz.
          readinessProbe:
            httpGet: { path: "/readyz?handler", port: admin }
            periodSeconds: 2
          # No CPU limit: throttling would pause lease renewal too.
          resources:
            requests: { cpu: "1", memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: key, mountPath: /etc/ringway, readOnly: true }
            - { name: data, mountPath: /var/lib/ringway }
      volumes:
        - name: key
          secret: { secretName: ringway-key, defaultMode: 288 } # 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
