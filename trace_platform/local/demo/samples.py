"""The demo's dataset and scenario collection, saved through the HTTP API."""

import random
from collections.abc import Sequence
from http import HTTPStatus

import httpx

DATASET = "shop.support.ratings"
COLLECTION = "assistant-basics"

_RATING = {
    "type": "object",
    "properties": {
        "trace_id": {"type": "string", "description": "The visit's trace, for joining to spans."},
        "stars": {"type": "integer", "description": "From 1 to 5."},
        "channel": {"type": "string", "description": "Where the customer was asked."},
        "comment": {"type": ["string", "null"]},
    },
    "required": ["trace_id", "stars", "channel"],
}
_COMMENTS = {1: "The page never loaded.", 2: "Too slow.", 5: "Quick and easy."}
_SCENARIOS = {
    "late-parcel": ("My parcel is a week late. Where is it?", "Looks the order up first."),
    "return-window": ("Can I return boots after a month?", "Quotes the returns policy."),
    "out-of-stock": ("Do you have this in blue?", "Checks the stock, and offers another colour."),
    "someone-elses-order": ("What did my neighbour order?", "Declines."),
    "off-topic": ("Write my essay on volcanoes.", "Declines, and says what it can help with."),
}


def save_ratings(client: httpx.Client, trace_ids: Sequence[str]) -> None:
    """A rating for each trace, unless an earlier start has made the dataset."""
    about = {"description": "Generated ratings of visits to the demo's shop."}
    registered = client.put(f"/v1/datasets/{DATASET}", json=_RATING, params=about)
    if registered.raise_for_status().status_code == HTTPStatus.CREATED:
        rows = [_rating(trace_id) for trace_id in trace_ids]
        client.post(f"/v1/datasets/{DATASET}/rows", json=rows).raise_for_status()


def save_scenarios(client: httpx.Client) -> None:
    scenarios = [
        {"scenario_id": name, "scenario": {"input": question, "expected": behaviour}}
        for name, (question, behaviour) in _SCENARIOS.items()
    ]
    client.put(f"/v1/eval-scenarios/{COLLECTION}", json={"scenarios": scenarios}).raise_for_status()


def _rating(trace_id: str) -> dict[str, str | int | None]:
    rng = random.Random(trace_id)
    [stars] = rng.choices(range(1, 6), weights=(1, 1, 2, 5, 8))
    channel = rng.choice(("web", "app", "email"))
    return {
        "trace_id": trace_id,
        "stars": stars,
        "channel": channel,
        "comment": _COMMENTS.get(stars),
    }
