import json
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from trace_platform import Client
from trace_platform.cli import build
from trace_platform.cli.output import print_json_text
from trace_platform.errors import AccessDeniedError, InvalidInputError, NotFoundError
from trace_platform.ingest.frames import MAX_FRAMES, framed
from trace_platform.runtime import lake_exists
from trace_platform.settings import load_settings
from trace_platform_tests.spans import MS, NOON, ingest, payload, span, trace_id

ADMIN, READER, SENDER = "a" * 16, "r" * 16, "s" * 16
TOKENS = {"admin_tokens": ADMIN, "read_tokens": READER, "ingest_tokens": SENDER}
DAY = ("--start", "2025-03-10", "--end", "2025-03-11")
CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.conversation.id": "c/1",
    "gen_ai.usage.input_tokens": 7,
    "gen_ai.input.messages": '[{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}]',
}
SPANS = [
    each
    for n in range(1, 21)
    for each in (
        span(
            trace_id(n),
            id=1,
            start=NOON + n * MS,
            service="web",
            error=n > 10,
            attributes={"region": "south" if n > 10 else "north"},
        ),
        span(trace_id(n), id=2, parent=1, start=NOON + n * MS, attributes=CHAT if n == 1 else {}),
    )
]
READS = {
    ("trace", trace_id(11)): "✗ web",
    ("trace", trace_id(11), "--json"): "resourceSpans",
    ("search", *DAY, "--errors", "--limit", 3): "For more, add --cursor",
    ("search", *DAY, "-q", '{ .region = "north" }', "--where", ""): trace_id(10),
    ("stats", *DAY, "--group-by", "service"): "web",
    ("stats", *DAY, "-q", "{ } | count_over_time()"): "40",
    ("graph", *DAY): "shop",
    ("values", "region", *DAY): "north",
    ("differences", *DAY): "south",
    ("genai", "stats", *DAY, "--group-by", "model"): "gpt-4o",
    ("genai", "conversation", "c/1"): "user: Hi",
    ("sql", "SELECT count(*) + $n AS n FROM trace_spans", "-p", "n:=2", "--format", "csv"): "42",
    ("export", *DAY, "--limit", 2): "Exported 2 traces with 4 spans.",
    ("datasets", "list"): "No rows.",
    ("dispatch", "entities", trace_id(1), "--json"): "entities",
}
APP = build()


def run(*arguments, env=None, stdin=None):
    return CliRunner().invoke(APP, [*map(str, arguments)], env=env, input=stdin)


def output(*arguments, **options):
    done = run(*arguments, **options)
    assert done.exit_code == 0, (arguments, done.output, done.exception)
    return done.output


@pytest.fixture(autouse=True)
def _no_log_handler(monkeypatch):
    """It would outlive the stream that the runner captures."""
    monkeypatch.setattr("trace_platform.telemetry.logs.configure_logs", lambda *_: None)


@pytest.fixture
def developer(tmp_path):
    """The environment of someone who has only a server's address and a token."""

    def environment(server, token=ADMIN):
        names = ("URL", "TOKEN", "HOME", "LAKE_URL", "POSTGRES_URL")
        values = (server and str(server.base_url), token, str(tmp_path / "laptop"), None, None)
        return {f"TRACE_PLATFORM_{name}": value for name, value in zip(names, values, strict=True)}

    yield environment
    assert not (tmp_path / "laptop").exists(), "a lake or a Postgres was made"


def test_a_reading_command_prints_the_same_from_a_server_as_from_the_lake(
    serve, developer, configure
):
    configure(**TOKENS)  # On the lake, a command needs none of them.
    server = serve()
    ingest(server.platform.lake, SPANS)
    reader = developer(server, READER)
    for arguments, expected in READS.items():
        printed = output(*arguments, env=reader)
        assert expected in printed, arguments
        assert printed == output(*arguments), arguments

    explained = run("sql", "SELECT 1 AS one", "--explain", "--format", "csv", env=reader)
    assert (explained.stdout.split(), "plan" in explained.stderr) == (["one", "1"], True)
    assert isinstance(run("search", "--service", "", env=reader).exception, InvalidInputError)

    window = {"start": DAY[1], "end": DAY[3]}
    with Client(str(server.base_url), READER) as client:
        values = client.attribute_values("region", prefix="s", **window)
        [difference] = client.differences(service="web", **window).rows(named=True)
    assert values.rows() == [("south", "string", 10)]
    counts = [difference[name] for name in ("selected", "selected_total", "others", "others_total")]
    assert (difference["value"], counts) == ("south", [10, 10, 0, 10])


def test_writing_commands_go_through_the_server_with_the_scope_they_need(
    serve, developer, tmp_path
):
    server = serve(**TOKENS)
    admin, sender = developer(server), developer(server, SENDER)
    (file := tmp_path / "spans").write_bytes(payload(SPANS))
    refusal = run("ingest", file, env=developer(server, READER)).exception
    assert isinstance(refusal, AccessDeniedError)
    assert "TRACE_PLATFORM_TOKEN" in str(refusal)
    assert output("ingest", file, env=sender) == "Imported 40 spans.\n"
    assert isinstance(run("export", trace_id(1), env=sender).exception, AccessDeniedError)

    output("scores", "add", "quality", "0.25", "--trace-id", trace_id(1), env=sender)
    made = output("scenarios", "from-traces", "bad", "--score", "quality<0.5", *DAY, env=admin)
    assert made.startswith("Saved 1 scenarios to bad")
    exact = '{"price":10.5,"big":123456789012345678901234567890}'
    output("scenarios", "save", "exact", "-", stdin=exact, env=sender)
    assert exact in output("scenarios", "load", "exact", env=admin)

    schema = json.dumps({"type": "object", "properties": {"n": {"type": "integer"}}})
    assert "created" in output("datasets", "register", "a.b.c", "-", stdin=schema, env=admin)
    insert = ("datasets", "insert", "a.b.c", "-", "--idempotency-key", "día 1")
    assert output(*insert, stdin="n\n1\n", env=sender).startswith("Inserted 1 rows")
    assert output(*insert, stdin="n\n1\n").startswith("Already inserted 1 rows")
    assert "slash" in str(run("datasets", "describe", "a.b.c/stats", env=admin).exception)

    delete = ("datasets", "delete", "a.b.c", "--where", "n=1")
    assert output(*delete, "--dry-run", env=admin) == "Would delete 1 rows of a.b.c.\n"
    assert output(*delete, env=admin).startswith("Deleted 1 rows of a.b.c.\nThe bytes are")
    with Client(str(server.base_url), ADMIN) as client:
        client.datasets.insert("a.b.c", [{"n": 2}, {"n": 3}])
        assert client.datasets.delete("a.b.c", "n>2").rows == 1
        assert client.datasets.drop("a.b.c", dry_run=True).rows == 1
    assert output("datasets", "drop", "a.b.c", env=admin).startswith("Dropped a.b.c: 1 rows")
    assert output("datasets", "list", env=admin) == "No rows.\n"

    assert output("keep", trace_id(2), env=admin).endswith("until it is released.\n")
    assert trace_id(2) in output("keep", "--list", env=admin)
    assert "is left to retention" in output("keep", "--release", trace_id(2), env=admin)
    assert output("keep", "--list", env=admin) == "No rows.\n"


def test_an_import_names_each_flawed_record_and_fits_the_servers_limit(serve, developer, tmp_path):
    def line(trace, name=""):
        spans = [{"traceId": trace, "spanId": "01", "name": name}]
        return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})

    lines = [line(trace_id(n), "x" * 600) for n in (1, 2)]
    lines += [line("0" * 32), line(trace_id(3), "x" * 2000)]
    (file := tmp_path / "a.jsonl").write_text("\n".join(lines))
    server = serve(max_request_size=1024)
    done = run("ingest", file, "--json", env=developer(server))
    assert json.loads(done.stdout) == {"spans": 2, "rejected": 1, "broken": 1}
    assert f"{file}, line 3: 1 rejected: a trace id" in done.stderr
    assert f"{file}, line 4: The body is over the limit" in done.stderr
    assert done.exit_code == 1


def test_a_bad_frame_costs_only_itself_but_a_body_that_is_cut_short_is_refused(client):
    good = framed(payload(SPANS[:1]))
    bad, stored = client.post("/v1/import", content=framed(b"\xff") + good).json()["requests"]
    assert ([*bad], stored["accepted"]) == (["error"], 1)
    assert "Frame 2 is cut short" in client.post("/v1/import", content=good + good[:-1]).text
    assert client.post("/v1/import", content=framed(b"") * (MAX_FRAMES + 1)).status_code == 413


def test_the_other_commands_say_that_they_work_on_the_lake(client, developer):
    for arguments in (["status"], ["maintain", "all"], ["rebuild"], ["migrate"], ["check"]):
        assert "works on the lake directly" in str(run(*arguments, env=developer(client)).exception)
    done = run("status", "--json", env={"TRACE_PLATFORM_URL": str(client.base_url)})
    assert f"The lake is {json.loads(done.stdout)['lake']}" in done.stderr


def test_a_command_that_only_reads_makes_no_lake(developer):
    for arguments in (["search"], ["status"], ["datasets", "list"], ["repair", "--dry-run"]):
        error = run(*arguments, env=developer(None)).exception
        assert isinstance(error, NotFoundError)
        assert "There is no lake at" in str(error)


def test_a_lake_in_a_bucket_exists_once_it_has_been_opened(on_s3, connect):
    assert not lake_exists(load_settings())
    connect()
    assert lake_exists(load_settings())


def test_a_terminal_gets_indented_json_with_every_digit_and_no_control_code(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    print_json_text('{"n":[10.50,123456789012345678901234567890],"t":"\x9b\\ud800"}')
    assert capsys.readouterr().out.split() == [
        *("{", '"n":', "[", "10.50,", "123456789012345678901234567890", "],"),
        *('"t":', r'"\u009b\ud800"', "}"),
    ]


def test_version():
    assert output("--version") == f"trace-platform {version('trace-platform')}\n"
