"""What the applications share: their static files, the format of errors, and limits on a request's body."""

import asyncio
import io
import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO, Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from keras_ovary.errors import Refusal
from keras_ovary.web.access_control import make_error_response

STATIC_DIRECTORY = Path(__file__).with_name("static")
# The self-contained pages inline these same files.
SHARED_DIRECTORY = Path(__file__).parents[1] / "reporting" / "templates"
SHARED_FILES = ("base.css", "dom.js", "viewer.js")

# The timeout grows by one second for each MIN_BYTES_PER_SECOND bytes received.
UPLOAD_TIMEOUT_SECONDS, MIN_BYTES_PER_SECOND = 20.0, 100_000


def create_application(page: Path, api_routes: Sequence[BaseRoute], on_shutdown: Callable[[], None]) -> Starlette:
    """Serve `page` at /, `api_routes` under /api, and the files of /static and /shared.

    Only /api requires the token, so all data belongs there. A route's `Refusal` becomes status 422.
    """

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        yield
        on_shutdown()

    routes = [
        _create_file_route("/", page),
        *(_create_file_route(f"/shared/{name}", SHARED_DIRECTORY / name) for name in SHARED_FILES),
        Mount("/static", StaticFiles(directory=STATIC_DIRECTORY)),
        Mount("/api", routes=api_routes),
    ]
    handlers = dict.fromkeys([HTTPException, Refusal, ClientDisconnect], _handle_error)
    return Starlette(routes=routes, exception_handlers=handlers, lifespan=lifespan)


async def receive_json(request: Request, max_bytes: int) -> Any:
    body = io.BytesIO()
    await receive_body(request, body, max_bytes)
    try:
        return json.load(body)
    except (ValueError, RecursionError):
        raise HTTPException(400, "The request's body must be JSON.") from None


async def receive_body(request: Request, body: IO[bytes], max_bytes: int) -> None:
    """Write the request's body to `body`, and rewind it. A body that is too large or too slow is an HTTP error."""

    def check_size(size: int) -> None:
        if size > max_bytes:
            raise HTTPException(413, f"The upload exceeds the limit of {max_bytes:,} bytes. Send less at a time.")

    check_size(int(request.headers.get("content-length", 0)))
    deadline = asyncio.get_running_loop().time() + UPLOAD_TIMEOUT_SECONDS
    try:
        async with asyncio.timeout_at(deadline) as timeout:
            async for chunk in request.stream():
                check_size(body.tell() + len(chunk))
                body.write(chunk)
                timeout.reschedule(deadline + body.tell() / MIN_BYTES_PER_SECOND)
    except TimeoutError:
        raise HTTPException(408, "The upload timed out. Send it again.", {"Connection": "close"}) from None
    except OSError:
        raise HTTPException(507, "The server has no disk space for the upload. Free some disk space.") from None
    body.seek(0)


def _create_file_route(url_path: str, path: Path) -> Route:
    async def get_file(request: Request) -> Response:
        return FileResponse(path)

    return Route(url_path, get_file)


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return make_error_response(error.status_code, [error.detail], error.headers)
    if isinstance(error, Refusal):
        return make_error_response(422, error.faults)
    return Response(status_code=400)
