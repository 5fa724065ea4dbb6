"""A webhook for each run that fails."""

import dagster as dg

from trace_platform.alerts.delivery import post_json
from trace_platform.orchestration.checks import RETRY_SENSOR
from trace_platform.orchestration.resources import PlatformResource

_LONGEST_CAUSE = 1000


@dg.run_failure_sensor(
    description="Posts each failed run to TRACE_PLATFORM_DAGSTER_FAILURE_WEBHOOK_URL, if set.",
    default_status=dg.DefaultSensorStatus.RUNNING,
    minimum_interval_seconds=30,
)
def failed_runs(context: dg.RunFailureSensorContext, platform: PlatformResource) -> None:
    run, settings = context.dagster_run, platform.settings
    if not settings.dagster_failure_webhook_url or run.tags.get("dagster/will_retry") == "true":
        return
    if run.tags.get("dagster/sensor_name") == RETRY_SENSOR and not run.asset_selection:
        return  # A check that is known to fail has been run again.
    cause = _cause(context)[:_LONGEST_CAUSE]
    link = settings.dagster_url and f"{settings.dagster_url.rstrip('/')}/runs/{run.run_id}"
    text = f"trace-platform: {run.job_name} failed. {cause} {link or ''}".strip()
    alert = {"text": text, "job": run.job_name, "run_id": run.run_id, "cause": cause}
    webhook = settings.dagster_failure_webhook_url.get_secret_value()
    post_json(webhook, alert | {"url": link}, "The failure webhook")


def _cause(context: dg.RunFailureSensorContext) -> str:
    for event in context.get_step_failure_events():
        if error := event.step_failure_data.error:
            # The outermost error only says which op failed, or that it ran out of retries.
            return f"{event.step_key}: {(error.cause or error).message.strip()}"
    return context.failure_event.message or "The run's process ended."
