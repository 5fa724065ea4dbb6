"""Metrics and probes."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from trace_platform.server.problems import problem
from trace_platform.server.service import json_response, service_of
from trace_platform.telemetry import metrics

router = APIRouter(tags=["Operations"])


@router.get("/metrics", summary="Prometheus metrics")
def get_metrics(request: Request) -> Response:
    by_worker = service_of(request).ask_every_worker("metrics")
    return Response(generate_latest(metrics.Combined(by_worker)), media_type=CONTENT_TYPE_LATEST)


@router.get("/healthz", summary="Whether the process is alive")
async def healthz() -> Response:
    return json_response({"status": "ok"})


@router.get("/readyz", summary="Whether this server should get traffic")
def readyz(request: Request) -> Response:
    # An outage of the store or Postgres hits all servers alike, and each can still say so itself.
    if not all(service_of(request).ask_every_worker("is_ready")):
        return problem(503, "The server is warming its caches.")
    return json_response({"status": "ready"})
