# An application with Gapless as a native sidecar (Kubernetes 1.29 or later): it
# starts before the application and stops after it. Replace the two images, the
# database's address and the table, and make the secret:
#
#   kubectl create secret generic shop --from-literal=gapless-password=... \
#     --from-literal=gapless-token=... --from-literal=app-password=...
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-gapless
data:
  config.yaml: |
    upstream: postgres://gapless_reader@postgres:5432/shop
    # Only this pod's containers reach the proxy.
    listen: 127.0.0.1:6432
    # The kubelet probes the pod's address, so HTTP listens there, with a token.
    http: 0.0.0.0:8432
    log_format: json
    feeds:
      - table: stock_events
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels:
      app: shop
  template:
    metadata:
      labels:
        app: shop
    spec:
      # Covers the application's own shutdown, and then the sidecar's drain.
      terminationGracePeriodSeconds: 60
      initContainers:
        - name: gapless
          image: registry.example.com/gapless:1.0.0
          restartPolicy: Always
          args: [serve, --config, /etc/gapless/config.yaml]
          env:
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: shop, key: gapless-password}
            - name: GAPLESS_TOKEN
              valueFrom:
                secretKeyRef: {name: shop, key: gapless-token}
          ports:
            - name: gapless
              containerPort: 8432
          # Not /readyz: that waits for the table, which the application may be
          # about to create, and it fails while the database is down.
          startupProbe:
            httpGet: {path: /healthz, port: gapless}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: gapless}
            timeoutSeconds: 5
          # No CPU limit: throttling the sidecar would delay every query.
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: gapless-config, mountPath: /etc/gapless, readOnly: true}
      containers:
        - name: shop
          image: registry.example.com/shop:1.0.0
          env:
            - name: DATABASE_URL
              value: postgres://shop@127.0.0.1:6432/shop?sslmode=disable
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: shop, key: app-password}
            - name: GAPLESS_URL
              value: http://127.0.0.1:8432
            - name: GAPLESS_TOKEN
              valueFrom:
                secretKeyRef: {name: shop, key: gapless-token}
      volumes:
        - name: gapless-config
          configMap:
            name: shop-gapless
