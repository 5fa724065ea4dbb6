import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trace_platform.derive.tables.gen_ai import GEN_AI
from trace_platform.ingest.decode import decode
from trace_platform.settings import Settings
from trace_platform_tests.genai.calls import TRACE, call, derived
from trace_platform_tests.spans import payload, span, trace_id

AGENT, TOOL = {"does": "invoke_agent"}, {"does": "execute_tool"}
OUTPUT, CACHED = "gen_ai.usage.output_tokens", "gen_ai.usage.cache_read.input_tokens"


def counted(spans, column="input_tokens"):
    return [row[column] for _, row in sorted(derived(spans).items())]


CASES = {
    "a sum": ([call(1, 0, 1000, **AGENT), call(2, 1, 400), call(3, 1, 600)], [0, 400, 600]),
    "silent children": ([call(1, 0, 1000, **AGENT), call(2, 1)], [1000, None]),
    "an untraced child": ([call(1, 0, 1000, **AGENT), call(2, 1, 400)], [600, 400]),
    "last step only": ([call(1, 0, 600, **AGENT), call(2, 1, 400), call(3, 1, 600)], [0, 400, 600]),
    "three levels with gaps": (
        [call(1, 0, 9), span(TRACE, id=2, parent=1), call(3, 2, 9), call(4, 3), call(5, 4, 9)],
        [0, 0, None, 9],
    ),
    "an agent's total includes its tools": (
        [call(1, 0, 1000, **AGENT), call(2, 1, 600), call(3, 1, **TOOL), call(4, 3, 400)],
        [0, 600, None, 400],
    ),
    "a model call's does not": (
        [call(1, 0, 1000), call(2, 1, **TOOL), call(3, 2, 400)],
        [1000, None, 400],
    ),
    "unless it is exactly their sum": (
        [call(1, 0, 1000), call(2, 1, 600), call(3, 1, **TOOL), call(4, 3, 400)],
        [0, 600, None, 400],
    ),
    "another trace": ([call(1, 0, 5), call(2, 1, 5, trace=trace_id("other"))], [5, 5]),
    "a loop": ([call(1, 2, 5), call(2, 1, 7), call(3, 3, 1), call(4, 1, 2)], [3, 7, 1, 2]),
}


@pytest.mark.parametrize("case", CASES)
def test_tokens_count_once(case):
    spans, expected = CASES[case]
    assert counted(spans) == expected


def test_each_kind_of_token_is_settled_on_its_own():
    spans = [call(1, 0, 100, more={OUTPUT: 30}), call(2, 1, 100)]
    assert (counted(spans), counted(spans, "output_tokens")) == ([0, 100], [30, None])
    assert counted(spans, "reported_input_tokens") == [100, 100]


def test_cached_tokens_that_only_the_wrapper_knows_go_to_its_call():
    spans = [call(1, 0, 100, more={CACHED: 80}), call(2, 1, 100)]
    assert counted(spans, "cache_read_tokens") == [0, 80]
    assert counted(spans, "wrapper") == [True, False]


def test_a_wrapper_counts_as_a_call_if_it_alone_failed():
    assert counted([call(1, error=True), call(2, 1, error=True)], "wrapper") == [True, False]
    assert counted([call(1, error=True), call(2, 1)], "wrapper") == [False, False]


def test_a_very_deep_chain_counts_once():
    assert sum(counted([call(n, n - 1, 7) for n in range(1, 2000)])) == 7


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.data())
def test_any_wrapping_in_any_order_totals_the_model_calls(data):
    size = data.draw(st.integers(1, 12))
    parents = {n: data.draw(st.integers(0, n - 1)) for n in range(1, size + 1)}
    used = {n: 0 if n in parents.values() else data.draw(st.integers(0, 99)) for n in parents}
    total, spans = sum(used.values()), []
    for n in reversed(parents):
        used[parents[n]] = used.get(parents[n], 0) + used[n]
        forms = [call(n, parents[n], used[n])]
        if n in parents.values():
            forms += [call(n, parents[n], used[n], **AGENT), call(n, parents[n], **TOOL)]
            forms += [span(TRACE, id=n, parent=parents[n]), call(n, parents[n], 0, **AGENT)]
        spans.append(data.draw(st.sampled_from(forms)))
    whole = decode([payload(data.draw(st.permutations(spans)))]).spans.select(GEN_AI.columns)
    rows = GEN_AI.rows(pa.Table.from_batches(whole.to_batches(max_chunksize=3)), Settings())
    assert sum(filter(None, rows["input_tokens"].to_pylist())) == total
