"""What the shop's visitors and background jobs do: one function for each kind of trace."""

import random
from collections import deque
from contextlib import suppress

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from trace_platform.workloads.traffic import fleet
from trace_platform.workloads.traffic.calls import (
    http_post,
    process,
    redis,
    rpc,
    send,
    sql,
    web_request,
)
from trace_platform.workloads.traffic.spans import SimulatedError, Step, Trace

_PRODUCTS = 2_000
_SEARCHES = ("tent", "rain jacket", "headlamp", "trail shoes", "stove", "café press", "寝袋")
_ORDERS_TOPIC = "orders"


class Shop:
    """Plays the traces of the web shop, from browsing to checkout and payment."""

    def __init__(self) -> None:
        self._unsettled: deque[Span] = deque(maxlen=8)

    def play(self, trace: Trace) -> None:
        weights = {
            _view_product: 40,
            _search: 15,
            _add_to_cart: 14,
            _view_cart: 12,
            self._check_out: 13,
            _miss_page: 4,
            self._settle_payments: 2,
        }
        (scenario,) = trace.rng.choices(list(weights), list(weights.values()))
        scenario(trace)

    def _check_out(self, trace: Trace) -> None:
        rng = trace.rng
        order = {"order.id": order_id(rng)}
        amount = round(rng.lognormvariate(4, 0.8), 2)
        items = rng.randint(1, 4)
        with (
            web_request(trace, "POST", "/api/checkout", status=201) as web,
            rpc(web, fleet.CHECKOUT, "PlaceOrder") as checkout,
        ):
            checkout.set({**order, "order.total": amount, "order.item_count": items})
            _get_cart(checkout)
            for _ in range(items):
                get_product(checkout, product_id(rng))
            with rpc(checkout, fleet.INVENTORY, "Reserve") as inventory:
                sql(
                    inventory, "stock", "UPDATE stock SET held = held + $1 WHERE sku = $2", 4, items
                )
                inventory.may_fail(0.02, "OutOfStockException", "not enough stock to reserve")
            quote_shipping(checkout)
            self._unsettled.append(_charge(checkout, amount))
            sql(
                checkout, "orders", "INSERT INTO orders (id, user_id, total) VALUES ($1, $2, $3)", 3
            )
            checkout.event("order.placed", order)
            message = send(checkout, _ORDERS_TOPIC)
        with suppress(SimulatedError), process(message, _ORDERS_TOPIC, fleet.FRAUD) as fraud:
            redis(fraud, "HGETALL")
            fraud.work(25)
            fraud.set({**order, "fraud.score": round(rng.betavariate(1, 12), 4)})
        with (
            process(message, _ORDERS_TOPIC, fleet.EMAIL) as email,
            http_post(email, "mail.example.net", "/v3/send") as provider,
        ):
            provider.work(90)
            provider.may_fail(0.02, "Net::ReadTimeout", "the mail provider did not answer")

    def _settle_payments(self, trace: Trace) -> None:
        """A batch job, linked to the charges of other traces that it settles."""
        with trace.root(fleet.PAYMENT, "jobs", "settle payments", Span.SPAN_KIND_INTERNAL) as job:
            while self._unsettled and self._unsettled[0].end_time_unix_nano <= job.now:
                charge = self._unsettled.popleft()
                job.span.links.add(trace_id=charge.trace_id, span_id=charge.span_id)
            rows = len(job.span.links)
            sql(job, "charges", "UPDATE charges SET settled = true WHERE id = ANY($1)", 30, rows)


def order_id(rng: random.Random) -> str:
    return f"ord-{rng.randbytes(6).hex()}"


def product_id(rng: random.Random) -> str:
    # A few products draw most of the visits.
    return f"SKU-{int(_PRODUCTS ** rng.random()):05}"


def get_product(caller: Step, product: str) -> None:
    with rpc(caller, fleet.CATALOG, "GetProduct") as catalog:
        cached = catalog.rng.random() < 0.6
        catalog.set({"product.id": product, "cache.hit": cached})
        if not cached:
            sql(catalog, "products", "SELECT * FROM products WHERE id = $1", 2)


def search_products(caller: Step) -> None:
    with rpc(caller, fleet.CATALOG, "SearchProducts") as catalog:
        rows = catalog.rng.randrange(25)
        catalog.set({"search.query": catalog.rng.choice(_SEARCHES)})
        sql(catalog, "products", "SELECT id FROM products WHERE words @@ $1 LIMIT 24", 18, rows)


def quote_shipping(caller: Step) -> None:
    with rpc(caller, fleet.SHIPPING, "GetQuote") as shipping:
        shipping.set({"shipping.country": shipping.rng.choice(("US", "US", "DE", "GB", "JP"))})
        with http_post(shipping, "carrier.example.net", "/v2/rates") as carrier:
            carrier.work(45)
            carrier.may_fail(0.01, "TimedOut", "the carrier did not answer")


def _view_product(trace: Trace) -> None:
    product = product_id(trace.rng)
    with web_request(trace, "GET", "/products/{id}", f"/products/{product}") as web:
        # The page asks two services at once.
        fork = web.now
        get_product(web, product)
        joined, web.now = web.now, fork
        # It is still shown if recommendations fail, so some errors have a healthy root.
        with suppress(SimulatedError):
            _recommend(web)
        web.now = max(web.now, joined)


def _recommend(caller: Step) -> None:
    with rpc(caller, fleet.RECOMMENDATION, "ListRecommendations") as service:
        redis(service, "GET")
        with service.child("ranking", "rank candidates") as ranking:
            ranking.work(9)
            ranking.may_fail(0.01, "KeyError", "no embedding for this product")
            products = [product_id(service.rng) for _ in range(service.rng.randint(1, 2))]
            ranking.set({"recommendation.product_ids": products})
        for product in products:
            get_product(service, product)


def _search(trace: Trace) -> None:
    with web_request(trace, "GET", "/search") as web:
        search_products(web)


def _add_to_cart(trace: Trace) -> None:
    product = product_id(trace.rng)
    with web_request(trace, "POST", "/api/cart") as web:
        with rpc(web, fleet.INVENTORY, "CheckStock") as inventory:
            sql(inventory, "stock", "SELECT on_hand - held FROM stock WHERE sku = $1", 1.5)
        with rpc(web, fleet.CART, "AddItem") as cart:
            cart.set({"product.id": product, "cart.quantity": cart.rng.randint(1, 3)})
            redis(cart, "HSET")


def _view_cart(trace: Trace) -> None:
    with web_request(trace, "GET", "/cart") as web:
        _get_cart(web)
        for _ in range(trace.rng.randrange(4)):
            get_product(web, product_id(trace.rng))


def _miss_page(trace: Trace) -> None:
    with web_request(trace, "GET", "/{*path}", "/favicon.png", status=404):
        pass


def _get_cart(caller: Step) -> None:
    with rpc(caller, fleet.CART, "GetCart") as cart:
        redis(cart, "HGETALL")


def _charge(caller: Step, amount: float) -> Span:
    with rpc(caller, fleet.PAYMENT, "Charge") as payment:
        method = payment.rng.choice(("card", "card", "card", "wallet", "transfer"))
        payment.set({"payment.amount": amount, "payment.method": method})
        with http_post(payment, "payments.example.net", "/v1/charges") as gateway:
            gateway.work(180)
            gateway.may_fail(0.01, "SocketTimeoutException", "the gateway did not answer")
        payment.may_fail(0.04, "CardDeclinedException", "the card was declined")
    return payment.span
