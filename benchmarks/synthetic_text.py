"""Random patient names rendered onto scans, for training and measuring the text detector.

Needs Debian's fonts-dejavu, fonts-liberation, fonts-freefont-ttf, fonts-open-sans and fonts-terminus-otb.
"""

import string
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

FONT_DIRECTORY = Path("/usr/share/fonts")
TRAINING_FONTS = ("DejaVuS*.ttf", "Liberation*.ttf", "FreeMono*.ttf", "opencv", "opencv", "bitmap")
HELD_OUT_FONTS = ("OpenSans*.ttf", "FreeSerif*.ttf", "FreeSans*.ttf", "terminus-*.otb")
COLOURS = {
    "white": (255, 255, 255),
    "grey": (180, 180, 180),
    "yellow": (255, 255, 0),
    "green": (0, 255, 0),
    "cyan": (0, 255, 255),
    "black": (0, 0, 0),
}
TERMINUS_SIZES = np.array([12, 14, 16, 18, 20, 22, 24, 28, 32])
CAP_HEIGHT_PER_EM = 0.7


def find_fonts(patterns: tuple[str, ...]) -> list[list[str]]:
    """One list of font files for each pattern; `opencv` and `bitmap` name the fonts built into OpenCV and Pillow."""
    return [sorted(map(str, FONT_DIRECTORY.rglob(pattern))) if "*" in pattern else [pattern] for pattern in patterns]


def generate_text(rng: np.random.Generator) -> str:
    """One to three random words, numbers or dates."""
    words = []
    for _ in range(rng.integers(1, 4)):
        word = "".join(rng.choice(list(string.ascii_uppercase + "AEIOLNRST"), rng.integers(3, 9)))
        date = f"{rng.integers(1, 29):02}/{rng.integers(1, 13):02}/{rng.integers(1930, 2030)}"
        forms = [word, word, word, word.title(), word.title(), word.lower(), str(rng.integers(100, 10**7)), date]
        words.append(str(rng.choice(forms)))
    return str(rng.choice([" ", " ", ", ", "^", ": ", "-"])).join(words)


def render_text(text: str, font: str, height: int, antialiased: bool, rng: np.random.Generator) -> np.ndarray:
    """Opacity from 0 to 1, cropped to the glyphs. Capitals are about `height` pixels tall."""
    canvas = np.zeros((3 * height + 20, 2 * height * (len(text) + 1)), np.uint8)
    if font == "opencv":
        thickness = int(rng.integers(1, 3 + height // 20))
        cv2.putText(canvas, text, (4, 2 * height), int(rng.integers(0, 5)), height / 22, 255, thickness, cv2.LINE_AA)
        canvas = canvas if antialiased else (canvas > 100) * np.uint8(255)
    else:
        size, zoom = round(height / CAP_HEIGHT_PER_EM), 1
        face: ImageFont.ImageFont | ImageFont.FreeTypeFont
        if font == "bitmap":
            face, zoom = ImageFont.load_default_imagefont(), max(1, round(height / 8))
        else:
            if font.endswith(".otb"):
                size = int(TERMINUS_SIZES[np.abs(TERMINUS_SIZES - size).argmin()])
            face = ImageFont.truetype(font, size, layout_engine=ImageFont.Layout.BASIC)
        image = Image.fromarray(canvas)
        draw = ImageDraw.Draw(image)
        draw.fontmode = "L" if antialiased else "1"
        draw.text((4, 4), text, 255, face)
        canvas = np.asarray(image.crop(image.getbbox())).repeat(zoom, 0).repeat(zoom, 1)
    x, y, width, rows = cv2.boundingRect(canvas)
    return canvas[y : y + rows, x : x + width].astype(np.float32) / 255


def blend_text(region: np.ndarray, opacity: np.ndarray, colour: np.ndarray | tuple[int, ...]) -> None:
    """Draw in place on a uint8 RGB `region` of the same rows and columns as `opacity`."""
    region[:] = region + opacity[..., None] * (np.array(colour, np.float32) - region) + 0.5


def compute_contrast(region: np.ndarray, colour: np.ndarray | tuple[int, ...]) -> float:
    """Mean over `region` of the largest channel difference from `colour`, in grey levels."""
    return float(np.abs(region[::2, ::2] - np.array(colour, np.float32)).max(axis=2).mean())


def compress_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    encoded = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)
