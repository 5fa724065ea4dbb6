from pathlib import Path

from pydantic import SecretStr, field_validator

from trace_platform.settings.kinds import Group


class AlertSettings(Group):
    """Alerts"""

    alert_rules: Path | None = None
    """A YAML file of alert rules, which Dagster evaluates each minute."""
    alertmanager_url: SecretStr | None = None
    """Such as `http://alertmanager:9093`. It may hold a user and a password."""
    alert_webhook_url: SecretStr | None = None
    """Gets a JSON POST whenever alerts begin to fire or are resolved."""
    pages_url: str = "http://localhost:4318"
    """Where people open this platform's pages, for the links in alerts."""

    @field_validator("alertmanager_url", "alert_webhook_url", "pages_url")
    @classmethod
    def _web_address(cls, url: SecretStr | str | None) -> SecretStr | str | None:
        text = url.get_secret_value() if isinstance(url, SecretStr) else url
        if text and not text.startswith(("https://", "http://")):
            raise ValueError("must start with https:// or http://")
        return url
