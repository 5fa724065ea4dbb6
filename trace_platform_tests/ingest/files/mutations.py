"""Hypothesis strategies that damage good samples."""

import copy
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

# FUZZ_EXAMPLES=20000 turns the quick, seeded run into a search.
fuzzing = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "200")),
    derandomize="FUZZ_EXAMPLES" not in os.environ,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.from_regex(r"[-+(]?[0-9]{0,20}[.,/:eT -]?[0-9]{0,4}", fullmatch=True)
    | st.sampled_from(["\ud800", "NaN", "sNaN", "²", "٣", "1e9999", "[]", "{}", 2**64, 10**400]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


def damaged_bytes(samples):
    return st.integers(0, len(samples) - 1).flatmap(lambda index: _damaged(samples[index]))


@st.composite
def _damaged(draw, data):
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        patch = draw(st.binary(max_size=3) | st.sampled_from([bytes([c]) for c in b'[]{}",\n\\']))
        data = data[:at] + patch + data[at + draw(st.sampled_from([0, len(patch), 9, 10**6])) :]
    return data


@st.composite
def damaged_document(draw, samples):
    document = copy.deepcopy(draw(st.sampled_from(samples)))
    holder, key = draw(st.sampled_from(list(_slots(document))))
    holder[key] = draw(json_values)
    return document


def _slots(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _slots(holder[key])
