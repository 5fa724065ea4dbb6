# Alerts on your traces, which Dagster evaluates each minute. docs/alerts.md describes a rule.
# settings.env or the Secret must name a receiver, such as TRACE_PLATFORM_ALERTMANAGER_URL.
rules: []
