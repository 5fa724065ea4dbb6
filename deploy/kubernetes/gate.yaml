# The new image judges itself, its settings and the live lake, before anything is replaced.
apiVersion: batch/v1
kind: Job
metadata:
  name: trace-platform-gate
  labels: {trace-platform/step: gate}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 900
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: trace-platform
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: gate
          image: TRACE_PLATFORM_IMAGE
          command: [trace-platform, check]
          env:
            - {name: DAGSTER_CURRENT_IMAGE, value: TRACE_PLATFORM_IMAGE}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          envFrom:
            - configMapRef: {name: trace-platform-candidate}
            - secretRef: {name: trace-platform}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: "2", memory: 3Gi}
            limits: {memory: 3Gi}
          volumeMounts:
            - {name: instance, mountPath: /opt/dagster/dagster.yaml, subPath: dagster.yaml}
      volumes:
        - {name: instance, configMap: {name: trace-platform-dagster-candidate}}
