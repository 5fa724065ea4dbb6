# Give both accounts access to the bucket, for instance with your cloud's workload identity.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trace-platform
  labels: {trace-platform/step: prepare}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trace-platform-dagster
  labels: {trace-platform/step: prepare}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trace-platform-run-launcher
  labels: {trace-platform/step: prepare}
rules:
  - apiGroups: [batch]
    resources: [jobs, jobs/status]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods, pods/log, pods/status, events]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trace-platform-run-launcher
  labels: {trace-platform/step: prepare}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: trace-platform-run-launcher}
subjects:
  - {kind: ServiceAccount, name: trace-platform-dagster}
