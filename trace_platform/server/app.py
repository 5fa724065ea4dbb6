"""The HTTP application."""

import importlib
import pkgutil
from importlib.metadata import version

from fastapi import FastAPI

from trace_platform.server import routes
from trace_platform.server.problems import handle_errors
from trace_platform.server.service import Service


def create_app(service: Service) -> FastAPI:
    app = FastAPI(title="trace-platform", version=version("trace-platform"), redoc_url=None)
    app.state.service = service
    handle_errors(app)
    for module in pkgutil.iter_modules(routes.__path__, f"{routes.__name__}."):
        app.include_router(importlib.import_module(module.name).router)
    return app
