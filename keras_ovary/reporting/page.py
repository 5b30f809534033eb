"""Self-contained HTML pages from the templates beside this file."""

import base64
import io
from functools import cache
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from keras_ovary._version import __version__

JPEG_QUALITY = 85


def render_template(template: str, **context: Any) -> str:
    """Render a template. Every value is escaped, and a name that the context lacks is an error."""
    return _get_environment().get_template(template).render(version=__version__, **context)


def encode_data_url(rgb: np.ndarray) -> str:
    """An 8-bit image, (rows, columns, 3) or grey, as a JPEG to embed in a page."""
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "JPEG", quality=JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


@cache
def _get_environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("keras_ovary.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
