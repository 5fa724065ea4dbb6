# Dagster's UI has no sign-in, so it listens on the pod's loopback and has no Service. Reach it with
#   kubectl port-forward deployment/trace-platform-dagster 3000
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trace-platform-dagster
  labels: {trace-platform/step: release}
spec:
  # Only one daemon may run.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: trace-platform-dagster}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trace-platform-dagster}
    spec:
      serviceAccountName: trace-platform-dagster
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: daemon
          image: TRACE_PLATFORM_IMAGE
          command: [dagster-daemon, run, --workspace, workspace.yaml]
          env:
            - {name: DAGSTER_CURRENT_IMAGE, value: TRACE_PLATFORM_IMAGE}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          envFrom:
            - configMapRef: {name: trace-platform}
            - secretRef: {name: trace-platform}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          livenessProbe:
            exec: {command: [dagster-daemon, liveness-check]}
            initialDelaySeconds: 120
            periodSeconds: 60
            timeoutSeconds: 30
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: instance, mountPath: /opt/dagster/dagster.yaml, subPath: dagster.yaml}
            - {name: alert-rules, mountPath: /etc/trace-platform}
        - name: webserver
          image: TRACE_PLATFORM_IMAGE
          command: [dagster-webserver, --workspace, workspace.yaml, --host, 127.0.0.1, --port, "3000"]
          env:
            - {name: DAGSTER_CURRENT_IMAGE, value: TRACE_PLATFORM_IMAGE}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          envFrom:
            - configMapRef: {name: trace-platform}
            - secretRef: {name: trace-platform}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          readinessProbe:
            exec:
              command: [python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:3000/server_info')"]
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: instance, mountPath: /opt/dagster/dagster.yaml, subPath: dagster.yaml}
            - {name: alert-rules, mountPath: /etc/trace-platform}
      volumes:
        - {name: instance, configMap: {name: trace-platform-dagster}}
        - {name: alert-rules, configMap: {name: trace-platform-alert-rules}}
