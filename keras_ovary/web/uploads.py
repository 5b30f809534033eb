"""A form's files as a directory that lasts for one request, and its choices."""

import json
import mmap
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any

from python_multipart import parse_form
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File
from starlette.exceptions import HTTPException

from keras_ovary.commands.diagnose import ScanOptions
from keras_ovary.commands.inputs.case_files import remove_directory
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.imaging.boxes import Box

MAX_FILES = 2_000
MAX_CHOICE_BYTES = 100_000
MAX_NAME_BYTES = 200
MAX_DIRECTORY_DEPTH = 3

_INVALID_NAME_CHARACTERS = re.compile(r'[\x00-\x1f<>:"|?*]')
_META_IMAGE = re.compile(rb"ElementDataFile[ \t]*=?([^\n]*)", re.IGNORECASE)
_NRRD = re.compile(rb"data\s*file\s*:([^\n]*)", re.IGNORECASE)
_DATA_FILE_FIELDS = {".mha": _META_IMAGE, ".mhd": _META_IMAGE, ".nrrd": _NRRD, ".nhdr": _NRRD}
# Both formats read further names from the header after LIST, and fill in a pattern at a per cent sign.
_PLAIN_NAME = re.compile(r"(?!LIST|SKIPLIST)\w[\w .()+,-]{0,200}")
_CHOICES_ERROR = (
    '`choices` must be JSON such as {"scan.png": {"box": [40, 32, 120, 80], "sequence": "t2", "leave_out": false}}, '
    "where each entry is optional and a box is x, y, width and height in whole pixels."
)


@contextmanager
def unpack_form(body: IO[bytes], content_type: str) -> Iterator["Form"]:
    """The temporary directory is removed from the messages of a `Refusal` inside the block."""
    with tempfile.TemporaryDirectory(prefix="keras-ovary-") as temporary_directory:
        form = Form(Path(temporary_directory))
        try:
            form.read(body, content_type)
            raise_if_errors(error for path in form.paths for error in _find_external_references(path))
            yield form
        except Refusal as refusal:
            raise Refusal(*(remove_directory(error, form.directory) for error in refusal.faults)) from None


class Form:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.paths: list[Path] = []
        self.choices: dict[str, ScanOptions] = {}
        self.clinical: dict[str, str] = {}
        self._field_names: set[bytes] = set()

    def read(self, body: IO[bytes], content_type: str) -> None:
        try:
            parse_form({"Content-Type": content_type.encode("latin-1")}, body, self._add_field, self._add_file)
        except FormParserError as error:
            raise HTTPException(400, "The form cannot be read. Send it again as multipart/form-data.") from error
        # The parser ignores an incomplete last part, which would leave a scan out of its case.
        body.seek(max(body.tell() - 8, 0))
        if not body.read().rstrip().endswith(b"--"):
            raise HTTPException(400, "The form is truncated. Send it again.")

    def _add_field(self, field: Field) -> None:
        name, text = field.field_name, field.value or b""
        if name not in (b"choices", b"clinical") or name in self._field_names or len(text) > MAX_CHOICE_BYTES:
            raise HTTPException(400, "The form takes `files`, and the short text fields `choices` and `clinical`.")
        self._field_names.add(name)
        if name == b"choices":
            self.choices = _parse_choices(text)
        else:
            self.clinical = _parse_clinical(text)

    def _add_file(self, file: File) -> None:
        with closing(file):
            if file.field_name != b"files":
                raise HTTPException(400, "Send each file under the name `files`, and `choices` as text.")
            if len(self.paths) == MAX_FILES:
                raise HTTPException(413, f"There are more than {MAX_FILES:,} files. Give one case's files.")
            path = self._allocate_path((file.file_name or b"").decode(errors="replace"))
            file.file_object.seek(0)
            with path.open("xb") as stream:
                shutil.copyfileobj(file.file_object, stream)
            self.paths.append(path)

    def _allocate_path(self, name: str) -> Path:
        """Names and the nearest directories are kept, since they tell a mask from its scan and series from series."""
        parts = [_INVALID_NAME_CHARACTERS.sub("_", part) for part in re.split(r"[/\\]", name) if part.strip(". ")]
        parts = parts[-MAX_DIRECTORY_DEPTH - 1 :]
        if not parts or max(len(part.encode()) for part in parts) > MAX_NAME_BYTES:
            raise Refusal(f"A file's name must be 1 to {MAX_NAME_BYTES} bytes long; got {name[:60]!r}. Rename it.")
        path = self.directory.joinpath(*parts)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError) as error:
            raise Refusal(f"{path} lies in a directory that has the name of another file. Rename one.") from error
        if not path.exists():
            return path
        if path.suffix.lower() in (".mhd", ".nhdr"):
            raise Refusal(f"Two headers are named {path}, so their voxels may be mixed up. Give each in its directory.")
        return path.with_name(f"({len(self.paths) + 1}) {path.name}")


def _find_external_references(path: Path) -> Iterator[str]:
    """A MetaImage or NRRD header may name any file of the machine as its voxels.

    The whole file is searched, so that it does not matter where the decoder takes the header to end.
    """
    if not (field := _DATA_FILE_FIELDS.get(path.suffix.lower())) or not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        names = field.findall(content)
    for name in (name.decode(errors="replace").strip(" \t\r") for name in set(names)):
        if not (name == "LOCAL" or (_PLAIN_NAME.fullmatch(name) and path.with_name(name).is_file())):
            yield (
                f"{path} keeps its voxels in another file, which did not come with it. "
                "Give both files from one directory, or save the volume as a single .nii.gz, .nrrd or .mha file."
            )


def _parse_choices(text: bytes) -> dict[str, ScanOptions]:
    try:
        return {name: _parse_scan_options(**entries) for name, entries in json.loads(text).items()}
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise HTTPException(400, _CHOICES_ERROR) from error


def _parse_clinical(text: bytes) -> dict[str, str]:
    """Numbers keep their spelling, as cells of a table do."""
    try:
        cells = json.loads(text, parse_int=str, parse_float=str)
        return {name: "" if cell is None else cell.strip() for name, cell in cells.items()}
    except (ValueError, AttributeError, RecursionError) as error:
        raise HTTPException(
            400, '`clinical` must be JSON such as {"age": 54, "menopause": "yes", "ca125": ""}.'
        ) from error


def _parse_scan_options(box: Any = None, sequence: Any = None, leave_out: Any = False) -> ScanOptions:
    if box is not None and not (all(type(value) is int for value in box) and min(box[2:]) >= 1):
        raise ValueError(box)
    if not isinstance(sequence, str | None) or not isinstance(leave_out, bool):
        raise TypeError(sequence, leave_out)
    return ScanOptions(None if box is None else Box(*box), sequence, leave_out)
