"""The routes of `serve`."""

from functools import partial

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from keras_ovary.commands.diagnose import Diagnoser
from keras_ovary.web.application import STATIC_DIRECTORY, create_application
from keras_ovary.web.layers import render_layers, render_scan
from keras_ovary.web.request_queue import MAX_BODY_BYTES, RequestQueue
from keras_ovary.web.uploads import MAX_FILES


def create_app(diagnoser: Diagnoser) -> Starlette:
    queue = RequestQueue()

    async def get_model(request: Request) -> Response:
        return JSONResponse(diagnoser.describe_model() | {"limits": {"bytes": MAX_BODY_BYTES, "files": MAX_FILES}})

    async def preview_scans(request: Request) -> Response:
        return await queue.handle_request(request, lambda form: diagnoser.preview_scans(form.directory, render_scan))

    async def diagnose_case(request: Request) -> Response:
        render = partial(render_layers, diagnoser.pipeline) if request.query_params.get("pictures") == "true" else None
        return await queue.handle_request(
            request, lambda form: diagnoser.diagnose_case(form.directory, form.choices, form.clinical, render)
        )

    routes = [
        Route("/model", get_model),
        Route("/preview", preview_scans, methods=["POST"]),
        Route("/diagnose", diagnose_case, methods=["POST"]),
    ]
    return create_application(STATIC_DIRECTORY / "index.html", routes, queue.close)
