import json
import subprocess
import sys
from collections import Counter, defaultdict
from types import SimpleNamespace

import pytest
from genai_prices import Usage, calc_price
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from trace_platform.errors import InvalidInputError
from trace_platform.workloads.traffic.generator import Traffic

START = 1_760_000_000 * 10**9
END = START + 3600 * 10**9
TRACES = 1000
USAGE = [f"gen_ai.usage.{n}_tokens" for n in ("input", "output", "cache_read.input")]


def values(attributes):
    found = {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}
    assert len(found) == len(attributes), "a key is repeated"
    return found


def flatten(request):
    return [
        SimpleNamespace(span=span, resource=resource, attributes=values(span.attributes))
        for group in request.resource_spans
        for resource in [values(group.resource.attributes)]
        for scope in group.scope_spans
        for span in scope.spans
    ]


def operations(rows, name):
    return [row for row in rows if row.attributes.get("gen_ai.operation.name") == name]


@pytest.fixture(scope="module")
def rows():
    return flatten(Traffic(seed=1, genai_share=0.15).request(START, END, traces=TRACES))


def test_a_seed_gives_the_same_bytes_in_another_process():
    script = (
        "import sys; from trace_platform.workloads.traffic.generator import Traffic;"
        "sys.stdout.buffer.write(Traffic(7, 0.3).request(0, 10**12, traces=60).SerializeToString())"
    )
    ours = [Traffic(seed, 0.3).request(0, 10**12, traces=60).SerializeToString() for seed in (7, 8)]
    assert subprocess.check_output([sys.executable, "-c", script]) == ours[0] != ours[1]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32), share=st.floats(0, 1), width=st.integers(1, 10**13))
def test_every_trace_is_a_tree_whose_children_lie_within_their_parents(seed, share, width):
    traffic = Traffic(seed, share)
    requests = [traffic.request(START, START + width, traces=15) for _ in range(2)]
    found = [row.span for request in requests for row in flatten(request)]
    spans = {(span.trace_id, span.span_id): span for span in found}
    assert len(spans) == len(found)
    roots = [span for span in found if not span.parent_span_id]
    assert len(roots) == len({span.trace_id for span in found}) == 30
    assert all(START <= root.start_time_unix_nano < START + width for root in roots)
    for span in found:
        start, end = span.start_time_unix_nano, span.end_time_unix_nano
        assert start < end
        assert all(start <= event.time_unix_nano <= end for event in span.events)
        assert all((link.trace_id, link.span_id) in spans for link in span.links)
        if span.parent_span_id:
            parent = spans[span.trace_id, span.parent_span_id]
            assert parent.start_time_unix_nano <= start
            assert end <= parent.end_time_unix_nano or span.kind == Span.SPAN_KIND_CONSUMER


def test_the_shop_has_many_services_and_every_kind_of_span(rows):
    assert len({row.resource["service.name"] for row in rows}) == 11
    assert {row.resource["deployment.environment.name"] for row in rows} == {
        "production",
        "staging",
    }
    assert {row.span.kind for row in rows} == {1, 2, 3, 4, 5}
    assert 9 < len(rows) / TRACES < 12
    assert any(link.trace_id != row.span.trace_id for row in rows for link in row.span.links)


def test_attributes_have_several_types_and_both_rare_and_common_values(rows):
    types = {each.value.WhichOneof("value") for row in rows for each in row.span.attributes}
    assert types == {"string_value", "int_value", "double_value", "bool_value", "array_value"}
    statuses = Counter(row.attributes.get("http.response.status_code") for row in rows)
    assert statuses[200] > TRACES / 2
    assert min(statuses[404], statuses[500]) > 0
    assert len({row.attributes.get("order.id") for row in rows}) > TRACES / 10


def test_a_few_traces_fail_and_each_records_an_exception(rows):
    failed = {row.span.trace_id for row in rows if row.span.status.code == Status.STATUS_CODE_ERROR}
    raised = {row.span.trace_id for row in rows for e in row.span.events if e.name == "exception"}
    assert failed == raised
    assert 0.01 < len(failed) / TRACES < 0.08


@pytest.mark.parametrize(("share", "turns"), [(0, 0), (1, 40)])
def test_the_genai_share_sets_how_many_traces_invoke_an_agent(share, turns):
    found = flatten(Traffic(0, share).request(START, END, traces=40))
    assert len(operations(found, "invoke_agent")) == turns


def test_an_agent_span_repeats_the_usage_of_its_model_calls(rows):
    spent = defaultdict(Counter)
    for chat in operations(rows, "chat"):
        spent[chat.span.parent_span_id].update({key: chat.attributes.get(key, 0) for key in USAGE})
    for agent in operations(rows, "invoke_agent"):
        assert {key: agent.attributes.get(key, 0) for key in USAGE} == spent[agent.span.span_id]
    input_tokens, _, cached = (sum(usage[key] for usage in spent.values()) for key in USAGE)
    assert 0 < cached < input_tokens


def test_a_conversation_spans_traces_and_carries_its_history(rows):
    histories = defaultdict(list)
    traces = defaultdict(set)
    for chat in sorted(operations(rows, "chat"), key=lambda row: row.span.start_time_unix_nano):
        conversation = chat.attributes["gen_ai.conversation.id"]
        messages = json.loads(chat.attributes["gen_ai.input.messages"])
        assert messages[: len(histories[conversation])] == histories[conversation]
        histories[conversation] = messages
        traces[conversation].add(chat.span.trace_id)
    assert max(map(len, traces.values())) >= 3


def test_every_model_is_a_real_one_with_a_price(rows):
    models = {row.attributes.get("gen_ai.response.model") for row in rows} - {None}
    assert len(models) == 5
    assert all(calc_price(Usage(input_tokens=1000), model).total_price > 0 for model in models)


def test_an_impossible_share_or_window_is_refused():
    with pytest.raises(InvalidInputError, match="from 0 to 1"):
        Traffic(genai_share=5)
    with pytest.raises(InvalidInputError, match="No trace can start"):
        Traffic().request(END, START, traces=1)
