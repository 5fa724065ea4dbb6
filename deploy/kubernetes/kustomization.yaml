# rollout.sh applies this. It expects a Secret named trace-platform: see docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [access.yaml, gate.yaml, server.yaml, dagster.yaml]
configMapGenerator:
  - name: trace-platform
    envs: [settings.env]
  - name: trace-platform-dagster
    files: [dagster.yaml=instance.yaml]
generatorOptions:
  # The run launcher names these, and Kustomize cannot rewrite its configuration.
  disableNameSuffixHash: true
  labels:
    trace-platform/step: prepare
