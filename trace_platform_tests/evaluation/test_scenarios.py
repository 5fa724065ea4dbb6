import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder

from trace_platform.datasets.tabular import ReadOptions
from trace_platform.errors import InvalidInputError
from trace_platform.evaluation.scenarios.queries import Scenarios
from trace_platform.evaluation.scenarios.records import Scenario, read_scenarios
from trace_platform.evaluation.scenarios.saving import save
from trace_platform.maintenance.runner import run_task
from trace_platform_tests.genai.calls import get
from trace_platform_tests.spans import DAY, NOON, moment

URL = "/v1/eval-scenarios/refunds"


def one(scenario_id, created_at=None, **scenario):
    return {"scenario_id": scenario_id, "scenario": scenario, "created_at": created_at}


def put(client, *scenarios, url=URL):
    response = client.put(url, json={"scenarios": scenarios})
    assert response.status_code == 200, response.text
    return response.json()


def load(client, url=URL, **parameters):
    return get(client, url, **parameters)["scenarios"]


def stored(lake):
    """As an outside reader sees the table."""
    builder = QueryBuilder().register("t", DeltaTable(f"{lake.settings.lake}/eval_scenarios"))
    return pa.table(builder.execute("SELECT * FROM t").read_all())


def test_the_partition_is_the_utc_date_from_the_first_write(client):
    scenario = {"ask": "Café?", "big": 2**70, "steps": [1.5, None, {"ok": True}]}
    put(client, one("a", "2025-03-10T23:30:00-05:00", **scenario))
    assert load(client) == [one("a", "2025-03-11T04:30:00Z", **scenario)]
    dates = stored(client.platform.lake)["created_date"]
    assert (dates.type, dates.to_pylist()) == (pa.date32(), [date(2025, 3, 11)])


@pytest.mark.parametrize("again", ["2025-03-01T00:00:00Z", "2025-03-20T00:00:00Z", None])
def test_saving_an_id_again_replaces_it_whatever_its_date(client, again):
    put(client, one("a", "2025-03-10", v=1), one("b", "2025-03-10", v=1))
    put(client, one("a", "2025-03-10", v=0), url="/v1/eval-scenarios/other")
    run_task(client.platform.lake, "cluster", "eval_scenarios")
    assert put(client, one("a", again, v=2))["replaced"] == 1

    assert {s["scenario_id"]: s["scenario"]["v"] for s in load(client)} == {"a": 2, "b": 1}
    assert [s["scenario_id"] for s in load(client, start="2025-03-10", end="2025-03-11")] == ["b"]
    collections = get(client, "/v1/eval-scenarios")["collections"]
    assert {c["collection"]: c["scenarios"] for c in collections} == {"other": 1, "refunds": 2}
    assert len(stored(client.platform.lake)) == 3


def test_retention_does_not_bring_back_a_replaced_copy(serve):
    client = serve(clock=lambda: moment(NOON), table_retention={"eval_scenarios": "30d"})
    put(client, one("a", v=1), one("b", v=1))
    put(client, one("a", "2020-01-01", v=2))
    run_task(client.platform.lake, "retention", "eval_scenarios")
    assert [s["scenario_id"] for s in load(client)] == ["b"]


def test_rival_savers_leave_one_copy_of_each_id(connect):
    def keep_saving(number):
        for step in range(3):
            created = moment(NOON + (3 * number + step) * DAY)
            ids = ("shared", f"{number}-{step}")
            save(
                lakes[number].catalog,
                lakes[number].scanner,
                "c",
                [Scenario(each, "{}", created) for each in ids],
            )

    lakes = [connect().lake for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(keep_saving, range(3)))
    ids = connect().engine.run(Scenarios(collection="c")).rows["scenario_id"].to_pylist()
    assert (len(ids), len(set(ids))) == (10, 10)


def test_a_date_filter_reads_only_that_date(client):
    put(client, *(one(str(day), f"2025-03-{day}") for day in range(10, 15)))
    answer = get(client, URL, start="2025-03-12", end="2025-03-13", explain=True)
    [scan] = answer["explain"]["scans"]
    assert [s["scenario_id"] for s in answer["scenarios"]] == ["12"]
    assert (scan["files_in_table"], scan["files_considered"]) == (5, 1)
    assert load(client, start="2026-01-01") == []


def test_pages_keep_the_order_saved_and_the_last_of_a_repeated_id(client):
    ids = [f"{n * 7 % 12}\n" for n in range(12)]
    assert put(client, *(one(each) for each in ids), one(ids[0], v=2))["repeated"] == 1
    first = get(client, URL, limit=11)
    scenarios = first["scenarios"] + load(client, cursor=first["next_cursor"])
    assert [s["scenario_id"] for s in scenarios] == ids
    assert scenarios[0]["scenario"] == {"v": 2}


def test_deleting_takes_some_scenarios_or_the_collection(client):
    put(client, one("a"), one("b"), one("c"))
    assert client.delete(URL, params={"scenario_id": "b"}).json() == {"deleted": 1}
    assert [s["scenario_id"] for s in load(client)] == ["a", "c"]
    assert client.delete(URL).json() == {"deleted": 2}
    assert (client.get(URL).status_code, client.delete(URL).status_code) == (404, 404)


def test_gsm8k_saves_and_loads_whole_twice_with_no_doubles(client, corpus):
    data = (corpus / "evals/gsm8k/test.jsonl.gz").read_bytes()
    problems = [json.loads(line) for line in gzip.decompress(data).splitlines()]
    for replaced in (0, 1319):
        assert client.put(URL, content=data).json()["replaced"] == replaced
        assert [s["scenario"] for s in load(client)] == problems
        assert len(stored(client.platform.lake)) == 1319


@pytest.mark.parametrize(
    ("data", "id_field", "document"),
    [
        ('{"scenario_id": 7, "scenario": {"q": "x"}}', None, {"q": "x"}),
        ('[{"scenarioId": "7", "q": "x"}]', None, {"q": "x"}),
        ("Scenario ID;q;Created At\r\n7;x;\r\n", None, {"q": "x"}),
        ('scenario_id,scenario\n7,"{""q"": ""x""}"', None, {"q": "x"}),
        ("Task ID,Scenario\n7,x", "task_id", {"Task ID": "7", "Scenario": "x"}),
    ],
)
def test_records_are_read_in_the_shapes_that_people_have(data, id_field, document):
    [read] = read_scenarios(data.encode(), ReadOptions(), id_field)
    assert (read.scenario_id, json.loads(read.document), read.created_at) == ("7", document, None)


def test_a_scenario_with_no_id_gets_one_from_its_content():
    data = b'{"q": 1, "a": 2}\n{"a": 2, "q": 1, "created_at": "2025-01-01"}\n{"q": 1, "a": 3}'
    first, same, other = (each.scenario_id for each in read_scenarios(data, ReadOptions()))
    assert first == same != other


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ('{"scenario": 5}', "must be a JSON object"),
        ('{"scenario_id": "a"}', "no scenario"),
        ('{"scenario_id": [1], "q": 1}', "an id must be"),
        ('{"q": 1, "created_at": "soon"}', "created_at"),
        ('{"q": 1, "created_at": "1950-01-01"}', "1970"),
        ('{"q": 1e999}', ""),
    ],
)
def test_a_bad_record_is_named_by_its_row(record, cause):
    with pytest.raises(InvalidInputError, match=f"Row 2.*{cause}"):
        read_scenarios(f'{{"q": 0}}\n{record}'.encode(), ReadOptions())


def test_a_refused_save_writes_nothing(client):
    for url, scenarios in [
        (URL, [one("a"), {"scenario": 5}]),
        (URL, []),
        (URL + "x" * 128, [one("a")]),
        (URL + "%0A1", [one("a")]),
    ]:
        assert client.put(url, json={"scenarios": scenarios}).status_code == 400
    assert get(client, "/v1/eval-scenarios")["collections"] == []


def test_what_the_command_loads_it_can_save(command):
    command("scenarios", "save", "first", "-", stdin="question,answer\n1+1,2\n2+2,4\n")
    lines = command("scenarios", "load", "first")
    assert "Saved 2" in command("scenarios", "save", "second", "-", stdin=lines)
    assert command("scenarios", "load", "second") == lines
    command("scenarios", "delete", "first")
    [left] = json.loads(command("scenarios", "list", "--json"))["collections"]
    assert (left["collection"], left["scenarios"]) == ("second", 2)
