"""Uploads are received concurrently, and then processed one at a time."""

import asyncio
import logging
import os
import tempfile
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from keras_ovary.errors import Refusal
from keras_ovary.files import format_json
from keras_ovary.pipeline.pipeline import Record
from keras_ovary.web.access_control import make_error_response
from keras_ovary.web.application import receive_body
from keras_ovary.web.uploads import Form, unpack_form

MAX_BODY_BYTES = 500_000_000
MAX_REQUESTS = 32
QUEUE_TIMEOUT_SECONDS = 60.0

Handler = Callable[[Form], Record]


class RequestQueue:
    def __init__(self) -> None:
        # One persistent thread, so that memory is that of a single case.
        self._executor = ThreadPoolExecutor(1)
        self._lock = asyncio.Lock()
        self._pending_count = 0

    def close(self) -> None:
        """Wait for the running request, so that its files are removed."""
        self._executor.shutdown(cancel_futures=True)

    async def handle_request(self, request: Request, handler: Handler) -> Response:
        content_type = request.headers.get("content-type", "")
        if not content_type.startswith("multipart/form-data"):
            raise HTTPException(415, "Send the files as multipart/form-data, each under the name `files`.")
        if self._pending_count >= MAX_REQUESTS:
            raise _make_busy_error()
        self._pending_count += 1
        try:
            with tempfile.TemporaryFile() as body:
                await receive_body(request, body, MAX_BODY_BYTES)
                return await self._run_exclusively(request, lambda: _run_handler(handler, body, content_type))
        finally:
            self._pending_count -= 1

    async def _run_exclusively(self, request: Request, job: Callable[[], Response]) -> Response:
        try:
            async with asyncio.timeout(QUEUE_TIMEOUT_SECONDS):
                await self._lock.acquire()
        except TimeoutError:
            raise _make_busy_error() from None
        try:
            if await request.is_disconnected():
                raise ClientDisconnect
            return await asyncio.wrap_future(self._executor.submit(job))
        finally:
            self._lock.release()


def _run_handler(handler: Handler, body: IO[bytes], content_type: str) -> Response:
    """Errors end here, as their tracebacks hold the pixels."""
    try:
        with _suppress_stderr(), unpack_form(body, content_type) as form:
            return Response(format_json(handler(form)), media_type="application/json")
    except Refusal as refusal:
        return make_error_response(422, refusal.faults)
    except HTTPException as error:
        return make_error_response(error.status_code, [error.detail])
    except Exception as error:
        # Without its message, which may name a file.
        stack_trace = "".join(traceback.format_tb(error.__traceback__))
        logging.getLogger(__name__).error("A case failed with %s:\n%s", type(error).__name__, stack_trace)
        return make_error_response(
            500, [f"The case failed with {type(error).__name__}. The server's output shows where."]
        )


@contextmanager
def _suppress_stderr() -> Iterator[None]:
    """ITK's readers write a malformed file's name, often a patient's, straight to standard error."""
    original_stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as null_device:
            os.dup2(null_device.fileno(), 2)
        yield
    finally:
        os.dup2(original_stderr, 2)
        os.close(original_stderr)


def _make_busy_error() -> HTTPException:
    return HTTPException(503, "The server is busy with other cases. Try again shortly.", {"Retry-After": "5"})
