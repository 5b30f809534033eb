"""The routes of `annotate`. No response holds a label, and only /name and the read errors hold a file's name."""

import base64
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from keras_ovary.data.sample import Sample
from keras_ovary.errors import Refusal
from keras_ovary.imaging.pixels import resize_image, to_uint8
from keras_ovary.web.annotation.edits import decode_mask, format_svg_path
from keras_ovary.web.annotation.session import Session, StaleRevisionError
from keras_ovary.web.annotation.table import TABLE_NAME
from keras_ovary.web.application import STATIC_DIRECTORY, create_application, receive_json

MAX_ACTION_BYTES = 1_000_000
MAX_LISTED_ERRORS = 200

Content = dict[str, Any]


def create_app(session: Session) -> Starlette:
    def get_scan_id(request: Request) -> str:
        if (scan_id := request.path_params["scan_id"]) not in session.rows:
            raise HTTPException(404, f"No scan has the id {scan_id!r}. Reload the page.")
        return str(scan_id)

    def get_progress(request: Request, body: Any) -> Content:
        metadata = session.proposer.metadata
        return {
            "model": {"organ": metadata.organ, "synthetic": metadata.synthetic},
            "table": str(session.directory / TABLE_NAME),
            "counts": session.count_statuses(),
            "unprepared_count": len(session.rows) - len({*session.records, *session.errors}),
            "errors": list(session.errors.values())[:MAX_LISTED_ERRORS],
        }

    def list_scans(request: Request, body: Any) -> Content:
        return {"scans": [{"id": scan_id, "status": session.get_status(scan_id)} for scan_id in sorted(session.rows)]}

    def get_next_frame(request: Request, body: Any) -> Content:
        scan_id = session.find_next_scan(set(request.query_params.get("skip", "").split(",")))
        return {"frame": describe_frame(session, scan_id) if scan_id else None}

    def get_frame(request: Request, body: Any) -> Content:
        text = request.query_params.get("frame")
        if text is not None and not (text.isdecimal() and len(text) < 10):
            raise Refusal(f"`frame` must be a non-negative integer; got {text!r}.")
        return describe_frame(session, get_scan_id(request), None if text is None else int(text))

    def get_name(request: Request, body: Any) -> Content:
        return {"name": session.rows[get_scan_id(request)].name}

    def apply_action(request: Request, body: Any) -> Content:
        if not isinstance(body, dict):
            raise Refusal("An action must be a JSON object with `kind`, `revision` and `frame`.")
        scan_id = get_scan_id(request)
        try:
            frame_index = session.apply_action(scan_id, body)
        except StaleRevisionError:
            raise HTTPException(409, "This scan was changed in another tab, so that action was not applied.") from None
        return describe_frame(session, scan_id, frame_index, include_image=False)

    routes = [
        _create_route("/progress", get_progress),
        _create_route("/next", get_next_frame),
        _create_route("/scans", list_scans),
        _create_route("/scans/{scan_id}", get_frame),
        _create_route("/scans/{scan_id}/name", get_name),
        _create_route("/scans/{scan_id}/actions", apply_action, "POST"),
    ]
    return create_application(STATIC_DIRECTORY / "annotate.html", routes, lambda: None)


def describe_frame(session: Session, scan_id: str, index: int | None = None, include_image: bool = True) -> Content:
    """One frame and its scan's state. By default the first unreviewed frame, preferring those with an outline."""
    record, sample = session.open_scan(scan_id)
    frame_count, rows, columns = sample.source_frames.shape[:3]
    if index is None:
        candidates = record.pending_frames or range(frame_count)
        index = next((other for other in candidates if record.masks[other]), candidates[0])
    if index >= frame_count:
        raise Refusal(f"`frame` must be below {frame_count}; got {index}.")
    return {
        "id": scan_id,
        "revision": record.revision,
        "status": session.get_status(scan_id),
        "is_given": record.is_given,
        "certainty": record.certainty,
        "reason": record.reason,
        "action_count": len(record.actions),
        "pending_frames": record.pending_frames,
        "outlined_frames": [other for other, mask in enumerate(record.masks) if mask],
        "frame_count": frame_count,
        "frame": index,
        "is_edited": record.masks[index] != record.initial_masks[index],
        "size": [columns, rows],
        "box": sample.row.box or sample.row.roi,
        "mask": record.masks[index],
        "path": format_svg_path(decode_mask(record.masks[index], (rows, columns))),
    } | ({"image": _encode_frame(sample, index)} if include_image else {})


def _encode_frame(sample: Sample, index: int) -> str:
    """A lossless data URL, stretched to the anatomy's proportions where pixels are not square."""
    frame = to_uint8(sample.source_frames[index])
    spacing = np.array(sample.spacing_mm or (sample.layout["pixel_aspect_ratio"], 1))
    rows, columns = np.rint(frame.shape[:2] * np.minimum(spacing / spacing.min(), 16)).astype(int).tolist()
    content = cv2.imencode(".png", resize_image(frame, rows, columns)[..., ::-1])[1]
    return f"data:image/png;base64,{base64.b64encode(content.tobytes()).decode()}"


def _create_route(path: str, handler: Callable[[Request, Any], Content], method: str = "GET") -> Route:
    """`handler` gets the request and its JSON body, and runs in a worker thread."""

    async def handle_request(request: Request) -> Response:
        body = await receive_json(request, MAX_ACTION_BYTES) if method == "POST" else None
        try:
            return JSONResponse(await run_in_threadpool(handler, request, body))
        except OSError as error:
            message = f"The output directory cannot be written: {error}. Free disk space, or close the table elsewhere."
            raise HTTPException(507, message) from error

    return Route(path, handle_request, methods=[method])
