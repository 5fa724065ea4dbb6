"""The HTTP application."""

import importlib
import pkgutil
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline

from trace_platform.server import routes
from trace_platform.server.guard import Guard
from trace_platform.server.parameters import refuse_unknown_parameters
from trace_platform.server.problems import handle_errors
from trace_platform.server.service import Service
from trace_platform.server.shortcut import Shortcut


def create_routes(service: Service) -> FastAPI:
    """Every route, with no check of who is asking."""
    app = FastAPIOffline(
        title="trace-platform",
        version=version("trace-platform"),
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},
        # FastAPI's own spans would cover ingest, and so feed on themselves if they came to us.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service = service
    handle_errors(app)
    for module in pkgutil.iter_modules(routes.__path__, f"{routes.__name__}."):
        router = importlib.import_module(module.name).router
        app.include_router(router, dependencies=[Depends(refuse_unknown_parameters)])
    return app


def create_app(service: Service) -> FastAPI:
    app, settings = create_routes(service), service.platform.settings
    app.add_middleware(Shortcut)
    app.add_middleware(Guard, settings, service.sessions)
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Retry-After", "Server-Timing"],
        )
    if service.tokens.required:
        _describe_tokens(app)
    return app


def _describe_tokens(app: FastAPI) -> None:
    """Gives `/docs` its Authorize button. The guard checks tokens, so no route declares them."""
    describe = app.openapi

    def described() -> dict[str, Any]:
        document = describe()
        scheme = {"token": {"type": "http", "scheme": "bearer"}}
        document.setdefault("components", {})["securitySchemes"] = scheme
        return document | {"security": [{"token": []}]}

    app.openapi = described  # type: ignore[method-assign]
