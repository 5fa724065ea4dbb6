# rollout.sh applies this. It expects a Secret named trace-platform: see docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [access.yaml, gate.yaml, server.yaml, dagster.yaml]
configMapGenerator:
  # Every new pod and Dagster run reads these, so they change only once the gate has passed.
  - name: trace-platform
    envs: [settings.env]
    options: {labels: {trace-platform/step: release}}
  - name: trace-platform-dagster
    files: [dagster.yaml=instance.yaml]
    options: {labels: {trace-platform/step: release}}
  - name: trace-platform-alert-rules
    files: [alert-rules.yaml]
    options: {labels: {trace-platform/step: release}}
  # Copies that only the gate reads.
  - name: trace-platform-candidate
    envs: [settings.env]
    options: {labels: {trace-platform/step: prepare}}
  - name: trace-platform-dagster-candidate
    files: [dagster.yaml=instance.yaml]
    options: {labels: {trace-platform/step: prepare}}
generatorOptions:
  # The run launcher names these, and Kustomize cannot rewrite its configuration.
  disableNameSuffixHash: true
