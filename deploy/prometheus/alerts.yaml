# Each alert has an entry under "Runbook" in docs/operations.md.
groups:
  - name: trace-platform
    rules:
      - alert: TracePlatformDown
        expr: absent(trace_platform_postgres_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No server is reporting metrics.

      - alert: TracePlatformIngestUnavailable
        expr: rate(trace_platform_ingest_refused_total{reason="unavailable"}[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Spans cannot be committed, and senders give up after about five minutes.

      - alert: TracePlatformIngestOverloaded
        expr: rate(trace_platform_ingest_refused_total{reason="overloaded"}[2m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Spans arrive faster than this server commits them.

      - alert: TracePlatformSpansRejected
        expr: |
          sum(rate(trace_platform_ingest_spans_total{outcome="rejected"}[10m]))
            > 0.01 * sum(rate(trace_platform_ingest_spans_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of spans are invalid.

      - alert: TracePlatformPostgresDown
        expr: trace_platform_postgres_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: This server cannot reach Postgres.

      - alert: TracePlatformStoreErrors
        expr: |
          sum(rate(trace_platform_store_errors_total[5m]))
            > 0.01 * sum(rate(trace_platform_store_requests_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of object-store requests fail after their retries.

      - alert: TracePlatformRequestPathRefresh
        expr: increase(trace_platform_snapshot_refreshes_total{origin="request"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A request waited for a Delta log.

      - alert: TracePlatformLookupsFallingBack
        expr: |
          sum(rate(trace_platform_lookups_total{outcome="fallback"}[15m]))
            > 0.5 * sum(rate(trace_platform_lookups_total[15m]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Most lookups scan without bounds.

      - alert: TracePlatformDerivedTablesStalled
        expr: |
          max(delta(trace_platform_table_version{table="trace_spans"}[15m])) > 10
            and max(delta(trace_platform_table_version{table="span_metrics"}[15m])) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Spans arrive but nothing is derived, so dashboards are slowing down.

      - alert: TracePlatformCommitContention
        expr: |
          sum(rate(trace_platform_commit_conflicts_total{table="trace_spans"}[10m]))
            > 3 * sum(rate(trace_platform_ingest_commit_seconds_count[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Writers lose over three races for each commit.
