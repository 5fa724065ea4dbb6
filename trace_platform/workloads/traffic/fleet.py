"""The shop's services, and the pods that run them."""

import random
from dataclasses import dataclass

from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from trace_platform.ingest.formats import tagged


@dataclass(frozen=True)
class Service:
    """One of the shop's services, and how it is deployed."""

    name: str
    language: str
    versions: tuple[str, ...]
    """More than one means that a rollout is under way."""
    replicas: int = 2
    namespace: str = "shop"


FRONTEND = Service("frontend", "nodejs", ("4.12.0",), replicas=4)
CATALOG = Service("catalog", "go", ("2.3.1",), replicas=3)
RECOMMENDATION = Service("recommendation", "python", ("0.19.2",))
CART = Service("cart", "dotnet", ("1.8.4",), replicas=3)
CHECKOUT = Service("checkout", "go", ("3.1.0", "3.2.0"), replicas=4)
INVENTORY = Service("inventory", "java", ("5.0.7",))
PAYMENT = Service("payment", "java", ("2.14.3",), namespace="finance")
SHIPPING = Service("shipping", "rust", ("1.2.0",))
EMAIL = Service("email", "ruby", ("1.0.9",), replicas=1)
FRAUD = Service("fraud-detection", "python", ("0.7.1",), namespace="finance")
ASSISTANT = Service("assistant", "python", ("0.4.0",), namespace="ai")

SERVICES = (
    FRONTEND,
    CATALOG,
    RECOMMENDATION,
    CART,
    CHECKOUT,
    INVENTORY,
    PAYMENT,
    SHIPPING,
    EMAIL,
    FRAUD,
    ASSISTANT,
)
PRODUCTION = "production"
STAGING = "staging"
_NODES = 6


@dataclass(frozen=True, eq=False)
class Pod:
    """One replica of a service, with the resource that its spans carry."""

    service: Service
    resource: Resource


class Fleet:
    """Holds every pod of one environment, and picks the one that serves a call."""

    def __init__(self, environment: str, rng: random.Random) -> None:
        self._pods = {
            service: [
                _pod(service, replica, environment, rng)
                for replica in range(service.replicas if environment == PRODUCTION else 1)
            ]
            for service in SERVICES
        }

    def pick(self, service: Service, rng: random.Random) -> Pod:
        return rng.choice(self._pods[service])


def _pod(service: Service, replica: int, environment: str, rng: random.Random) -> Pod:
    name = f"{service.name}-{rng.randbytes(5).hex()}"
    node = f"{environment}-node-{rng.randrange(_NODES)}"
    attributes = {
        "service.name": service.name,
        "service.namespace": service.namespace,
        "service.version": service.versions[replica % len(service.versions)],
        "service.instance.id": name,
        "deployment.environment.name": environment,
        "host.name": node,
        "host.arch": "amd64",
        "k8s.cluster.name": environment,
        "k8s.namespace.name": service.namespace,
        "k8s.deployment.name": service.name,
        "k8s.node.name": node,
        "k8s.pod.name": name,
        "telemetry.sdk.name": "opentelemetry",
        "telemetry.sdk.language": service.language,
    }
    return Pod(service, Resource(attributes=tagged.attributes(attributes.items())))
