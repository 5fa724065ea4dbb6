"""The assistant's agents: their models, their tools, and what is said to them and by them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from trace_platform.workloads.traffic import fleet, shop
from trace_platform.workloads.traffic.calls import rpc, sql
from trace_platform.workloads.traffic.spans import Step


@dataclass(frozen=True)
class Model:
    """A language model that an agent can call, and how fast it answers."""

    provider: str
    name: str
    snapshot: str
    host: str
    ms_per_token: float


@dataclass(frozen=True)
class Tool:
    """A tool that an agent can call: the spans that it makes, and what it returns."""

    name: str
    subject: Literal["order", "product"]
    run: Callable[[Step, str], None]
    result: str


@dataclass(frozen=True)
class Exchange:
    """One scripted turn: a visitor's question, the tools that it takes, and the answer."""

    question: str
    answer: str
    tools: tuple[Tool, ...] = ()


@dataclass(frozen=True)
class Agent:
    """One of the assistant's agents, with the script that its conversations follow."""

    id: str
    name: str
    instructions: str
    prompt_tokens: int
    temperature: float
    models: tuple[Model, ...]
    dialogue: tuple[Exchange, ...]


def _read_order(caller: Step, order: str) -> None:
    with rpc(caller, fleet.CHECKOUT, "GetOrder") as checkout:
        checkout.set({"order.id": order})
        sql(checkout, "orders", "SELECT * FROM orders WHERE id = $1", 2)


def _refund(caller: Step, order: str) -> None:
    with rpc(caller, fleet.PAYMENT, "Refund") as payment:
        payment.set({"order.id": order})
        payment.work(120)
        payment.may_fail(0.1, "RefundRejectedException", "the charge has not settled yet")


_OPENAI = "api.openai.com"
_ANTHROPIC = "api.anthropic.com"
_GOOGLE = "generativelanguage.googleapis.com"
_GPT = Model("openai", "gpt-4.1", "gpt-4.1-2025-04-14", _OPENAI, 12)
_GPT_MINI = Model("openai", "gpt-4o-mini", "gpt-4o-mini-2024-07-18", _OPENAI, 9)
_SONNET = Model("anthropic", "claude-sonnet-4-5", "claude-sonnet-4-5-20250929", _ANTHROPIC, 15)
_HAIKU = Model("anthropic", "claude-haiku-4-5", "claude-haiku-4-5-20251001", _ANTHROPIC, 7)
_GEMINI = Model("gcp.gemini", "gemini-2.5-flash", "gemini-2.5-flash", _GOOGLE, 5)

_GET_ORDER = Tool("get_order", "order", _read_order, '{"status": "shipped", "days_left": 2}')
_REFUND = Tool("refund_order", "order", _refund, '{"refunded": true, "working_days": 5}')
_GET_PRODUCT = Tool("get_product", "product", shop.get_product, '{"grams": 1450, "price": 189.0}')
_FIND_SIMILAR = Tool(
    "find_similar", "product", lambda step, _: shop.search_products(step), '{"cheapest": 129.0}'
)
_QUOTE = Tool(
    "quote_shipping", "product", lambda step, _: shop.quote_shipping(step), '{"express": 14.5}'
)

AGENTS = (
    Agent(
        id="agent_support",
        name="order-support",
        instructions="Help customers with their orders. Read an order before you speak of it.",
        prompt_tokens=2100,
        temperature=0.2,
        models=(_SONNET, _GPT, _HAIKU),
        dialogue=(
            Exchange(
                "Where is my order {order}?",
                "Order {order} has shipped, and should reach you in two days.",
                (_GET_ORDER,),
            ),
            Exchange(
                "That is too late for my trip. What can I do?",
                "I can refund it now, and you can turn the parcel away when it comes.",
            ),
            Exchange(
                "Yes, please refund it.",
                "I have refunded {order}. The money should be back within five working days.",
                (_GET_ORDER, _REFUND),
            ),
            Exchange("Thanks, that's all.", "You're welcome. Have a good trip!"),
        ),
    ),
    Agent(
        id="agent_advisor",
        name="gear-advisor",
        instructions="Recommend outdoor gear from the catalog. Never invent a price.",
        prompt_tokens=1300,
        temperature=0.7,
        models=(_GPT_MINI, _GEMINI, _HAIKU),
        dialogue=(
            Exchange(
                "Is {product} light enough for a week on foot?",
                "{product} weighs 1.45 kg, which is a fair load for a week.",
                (_GET_PRODUCT,),
            ),
            Exchange(
                "Is there anything like it for less?",
                "The nearest match costs €129, against €189 for {product}.",
                (_FIND_SIMILAR, _GET_PRODUCT),
            ),
            Exchange(
                "I'll keep to the first. Can it be here by Friday?",
                "Yes: express delivery of {product} costs €14.50.",
                (_QUOTE,),
            ),
        ),
    ),
)
