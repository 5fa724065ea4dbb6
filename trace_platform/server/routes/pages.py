"""The pages' files."""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fastapi import APIRouter, Request, Response

from trace_platform.errors import NotFoundError

_FOLDER = Path(__file__).parent.parent / "static"
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses every way of parsing a string as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # Always revalidated, so that an upgrade never mixes old and new modules.
    "Cache-Control": "no-cache",
}

router = APIRouter(tags=["Pages"])


@dataclass(frozen=True)
class _File:
    body: bytes
    media_type: str
    etag: str


@cache
def _files() -> dict[str, _File]:
    """Requests only ever name a key here, so no path of theirs reaches the file system."""
    files = {}
    for path in _FOLDER.rglob("*"):
        if media_type := _MEDIA_TYPES.get(path.suffix):
            body = path.read_bytes()
            etag = f'"{hashlib.sha256(body).hexdigest()[:24]}"'
            files[path.relative_to(_FOLDER).as_posix()] = _File(body, media_type, etag)
    return files


@router.get("/static/{name:path}", include_in_schema=False)
async def get_file(request: Request, name: str) -> Response:
    if not (file := _files().get(name)):
        raise NotFoundError(f"The pages have no file {name[:80]!r}.")
    headers = _HEADERS | {"ETag": file.etag}
    if file.etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(file.body, headers=headers, media_type=file.media_type)


@router.get("/", include_in_schema=False)
@router.get("/ui/{page:path}", include_in_schema=False)
async def get_page(request: Request) -> Response:
    return await get_file(request, "index.html")


@router.get("/favicon.ico", include_in_schema=False)
async def get_icon(request: Request) -> Response:
    return await get_file(request, "favicon.svg")
