from datetime import UTC, datetime, timedelta

import pytest

from trace_platform import times
from trace_platform.errors import InvalidInputError
from trace_platform.settings import load_settings, warn_of_unknown_variables


def test_sizes_durations_and_lists_are_read_as_people_write_them(configure):
    configure(range_cache_size="1.5GiB", poll_interval="1m30s", entity_attributes="a, b")
    settings = load_settings()
    assert settings.range_cache_size == 3 * 2**29
    assert settings.poll_interval == timedelta(seconds=90)
    assert settings.entity_attributes == ("a", "b")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("range_cache_size", "lots"),
        ("poll_interval", "0"),
        ("lake_url", "s3://key:hunter2@bucket"),
        ("postgres_url", "mysql://me:hunter2@db"),
    ],
)
def test_a_bad_setting_is_named_and_its_secret_is_not(configure, name, value):
    configure(**{name: value})
    with pytest.raises(InvalidInputError, match=f"TRACE_PLATFORM_{name.upper()}") as refusal:
        load_settings()
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("prices", "place"),
    [
        ('{"a": {"input": 1}, "b": {"input": "n/a"}}', "MODEL_PRICES, 'b', item 1, 'input': "),
        ('{"a": {"input": 1},\n}', "MODEL_PRICES is not valid JSON: .* line "),
    ],
)
def test_a_fault_in_a_json_setting_is_located(configure, prices, place):
    configure(model_prices=prices)
    with pytest.raises(InvalidInputError, match=place):
        load_settings()


@pytest.mark.parametrize(
    ("names", "warnings"),
    [
        ("LAKE_URI", ["LAKE_URI is not a setting, and is ignored. Did you mean LAKE_URL?"]),
        ("RETENSION", ["RETENSION is not a setting, and is ignored. Did you mean RETENTION?"]),
        ("PORT", ["PORT is not a setting, and is ignored."]),
        ("URL TOKEN log_format", []),
        ("SERVICE_HOST SERVICE_PORT SERVICE_PORT_GRPC PORT PORT_4318_TCP PORT_4318_TCP_ADDR", []),
        ("DAGSTER_SERVICE_HOST DAGSTER_PORT DAGSTER_PORT_3000_TCP_PROTO", []),
    ],
)
def test_an_unknown_variable_is_named_with_the_nearest_setting(
    monkeypatch, caplog, names, warnings
):
    for name in names.split():
        monkeypatch.setenv(f"TRACE_PLATFORM_{name}", "hunter2")
    warn_of_unknown_variables()
    assert [line.replace("TRACE_PLATFORM_", "") for line in caplog.messages] == warnings


NOW = datetime(2025, 3, 10, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        "now-12h",
        "2025-03-10",
        "2025-03-10t00:00:00z",
        "2025-03-10T02:00:00 02:00",
        "2025-03-09 19:00-05:00",
    ],
)
def test_spellings_of_one_time(text):
    assert times.parse_time(text, NOW) == NOW.replace(hour=0)


@pytest.mark.parametrize(
    "text", ["", "soon", "2025-03-10T00:00", "now-5", "0001-01-01T00:00+05:00"]
)
def test_a_bad_time_is_refused(text):
    with pytest.raises(InvalidInputError):
        times.parse_time(text, NOW)
