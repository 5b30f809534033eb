"""Host, origin and token checks, and the security headers of every response."""

import secrets
from collections.abc import Iterable, Mapping

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def make_error_response(status: int, errors: Iterable[str], headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse({"faults": list(errors)}, status, headers)


def format_authority(host: str, port: int) -> str:
    """The value of a Host header."""
    return (f"[{host}]" if ":" in host else host).lower() + (f":{port}" if port != 80 else "")


class AccessControlMiddleware:
    """The Host check prevents DNS rebinding, and the Origin check prevents cross-site request forgery."""

    def __init__(self, app: ASGIApp, host_names: Iterable[str], token: str | None) -> None:
        self._app, self._host_names, self._token = app, tuple(host_names), token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        error_response = self._check_request(scope) if scope["type"] == "http" else None
        await (error_response or self._app)(scope, receive, send_with_headers)

    def _check_request(self, scope: Scope) -> Response | None:
        headers, (address, port) = Headers(scope=scope), scope["server"]
        host = headers.get("host", "").lower()
        if host not in {format_authority(name, port) for name in (address, *self._host_names)}:
            return make_error_response(
                403, ["This server answers only under its own name. Use the address that it printed."]
            )
        if headers.get("origin") not in (None, f"http://{host}"):
            return make_error_response(403, ["This server answers only its own page."])
        if self._token and scope["path"].startswith("/api/"):
            authorization = headers.get("authorization", "").encode()
            if not secrets.compare_digest(authorization, f"Bearer {self._token}".encode()):
                message = "This server needs its token. Send it in the header `Authorization: Bearer TOKEN`."
                return make_error_response(401, [message], {"WWW-Authenticate": "Bearer"})
        return None
