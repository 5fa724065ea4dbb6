# Dagster's instance in Kubernetes: the repository's dagster.yaml, with each run a Job of its own.

# Postgres, found from the TRACE_PLATFORM_* settings, so that no URL is written to a file.
storage:
  custom:
    module: trace_platform.orchestration.storage
    class: PostgresStorage

concurrency:
  runs:
    max_concurrent_runs: 16
    # Runs that are split by date leave room for deriving and compaction.
    tag_concurrency_limits:
      - {key: dagster/backfill, limit: 12}
      - {key: trace_platform/dates, limit: 12}

# A launch waits for its process to load the code. One at a time, short runs would never overlap.
run_queue:
  dequeue_use_threads: true
  dequeue_num_workers: 4

# Ends a run that passes the time limit in its job's tags, or that never starts.
run_monitoring:
  enabled: true
  poll_interval_seconds: 30
  start_timeout_seconds: 900

# For a run whose process died. Ops retry their own failures.
run_retries:
  enabled: true
  max_retries: 1
  retry_on_asset_or_op_failure: false

# Ticks only. The job `prune_history` removes runs and events.
retention:
  schedule:
    purge_after_days: 7
  sensor:
    purge_after_days:
      skipped: 1
      success: 7
      failure: 7

# Ops write to the event log. Capturing their output too would start four processes for each run.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

# Keeps each step's events, which the event log holds anyway, out of the code server's own log.
python_logs:
  python_log_level: INFO

telemetry:
  enabled: false

nux:
  enabled: false

run_launcher:
  module: dagster_k8s
  class: K8sRunLauncher
  config:
    service_account_name: trace-platform
    job_namespace: {env: POD_NAMESPACE}
    job_image: {env: DAGSTER_CURRENT_IMAGE}
    instance_config_map: trace-platform-dagster
    dagster_home: /opt/dagster
    env_config_maps: [trace-platform]
    env_secrets: [trace-platform]
    env_vars: [DAGSTER_CURRENT_IMAGE, POD_NAMESPACE]
    volumes: [{name: alert-rules, configMap: {name: trace-platform-alert-rules}}]
    volume_mounts: [{name: alert-rules, mountPath: /etc/trace-platform}]
    run_k8s_config:
      pod_spec_config:
        enable_service_links: false
        security_context: {run_as_non_root: true, seccomp_profile: {type: RuntimeDefault}}
      container_config:
        security_context: {allow_privilege_escalation: false, capabilities: {drop: [ALL]}}
        resources:
          requests: {cpu: "1", memory: 2Gi}
          limits: {memory: 3Gi}
      job_spec_config:
        ttl_seconds_after_finished: 600
