"""The listening socket and the HTTP server."""

import ipaddress
import logging
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from keras_ovary.commands.diagnose import Diagnoser
from keras_ovary.errors import Refusal
from keras_ovary.progress import log_message
from keras_ovary.web.access_control import AccessControlMiddleware, format_authority
from keras_ovary.web.app import create_app

MIN_TOKEN_LENGTH = 16
SHUTDOWN_TIMEOUT_SECONDS = 5


def serve(model: str | Path, *, port: int = 8000, host: str = "127.0.0.1", token: str | None = None) -> None:
    """Serve the model's page and JSON API until interrupted, and print their address.

    Parameters
    ----------
    model : str or Path
        A run's ``model`` directory, an export, or the name of a packaged model.
    port : int
        0 selects any free port.
    host : str
        The address to listen on. Any but loopback needs a `token`.
    token : str, optional
        At least 16 ASCII characters, which every API request must then send as a bearer token.

    Raises
    ------
    Refusal
        For a damaged model, one that reads table columns, a port in use, or a missing or invalid `token`.

    Examples
    --------
    >>> ko.serve("breast_ultrasound", port=0)  # doctest: +SKIP
    http://127.0.0.1:40123/
    >>> ko.serve("breast_ultrasound", token="short")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    keras_ovary.errors.Refusal: A token must be at least 16 ASCII characters...
    """

    def load_app() -> ASGIApp:
        diagnoser = Diagnoser(model)
        log_message(f"Serving {diagnoser.pipeline.metadata.title}")
        return create_app(diagnoser)

    run_server(load_app, host=host, port=port, token=token)


def run_server(load_app: Callable[[], ASGIApp], *, host: str, port: int, token: str | None) -> None:
    """Print the address, and serve until interrupted. `load_app` is called once the token and the port are valid."""
    _require_token(host, token)
    with open_listener(host, port) as listener:
        server = create_server(load_app(), host, token)
        log_message("For research only. Open this address; Ctrl+C stops the server.")
        if not _is_loopback(host):
            log_message("Scans and the token cross the network unencrypted. Use it only on a network that you trust.")
        name = socket.gethostname() if listener.getsockname()[0] in ("0.0.0.0", "::") else host
        print(f"http://{format_authority(name, listener.getsockname()[1])}/", flush=True)
        with suppress(KeyboardInterrupt):
            server.run([listener])


def open_listener(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise Refusal(
            f"Cannot listen on port {port} of {host}: {error}. Give another --port, or --port 0 for any free one."
        ) from error


def create_server(app: ASGIApp, host: str, token: str | None) -> uvicorn.Server:
    """A server of `app` behind the host, origin and token checks."""
    host_names = [host, "localhost"] + ([] if _is_loopback(host) else [socket.gethostname()])
    # The parser's log messages about a malformed form quote its bytes.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    config = uvicorn.Config(
        AccessControlMiddleware(app, host_names, token),
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    return uvicorn.Server(config)


def _require_token(host: str, token: str | None) -> None:
    hint = "`python -c 'import secrets; print(secrets.token_urlsafe())'` makes one."
    if token is None and not _is_loopback(host):
        raise Refusal(
            f"Other machines can reach {host or 'every address'}, so it needs a token. "
            f"Set KERAS_OVARY_TOKEN or give --token; {hint}"
        )
    if token is not None and not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise Refusal(f"A token must be at least {MIN_TOKEN_LENGTH} ASCII characters without spaces; {hint}")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
