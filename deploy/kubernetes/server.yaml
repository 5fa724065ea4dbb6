apiVersion: apps/v1
kind: Deployment
metadata:
  name: trace-platform
  labels: {trace-platform/step: release}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: trace-platform}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trace-platform}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "4318"}
    spec:
      serviceAccountName: trace-platform
      # They would add TRACE_PLATFORM_* variables that are not settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: server
          image: TRACE_PLATFORM_IMAGE
          command: [trace-platform, serve, --host, 0.0.0.0]
          envFrom:
            - configMapRef: {name: trace-platform}
            - secretRef: {name: trace-platform}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          ports:
            - {name: grpc, containerPort: 4317}
            - {name: http, containerPort: 4318}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Until the Service has stopped sending new connections here.
            preStop: {exec: {command: [sleep, "5"]}}
          # The sum under "Sizing" in docs/operations.md, for the values in settings.env.
          resources:
            requests: {cpu: "2", memory: 3Gi}
            limits: {memory: 7Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: trace-platform
  labels: {trace-platform/step: release}
spec:
  selector: {app.kubernetes.io/name: trace-platform}
  ports:
    - {name: grpc, port: 4317, appProtocol: grpc}
    - {name: http, port: 4318}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trace-platform
  labels: {trace-platform/step: release}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: trace-platform}
