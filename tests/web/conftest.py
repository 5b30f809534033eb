import json
import runpy
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import expect
from pydicom import Dataset, uid

from keras_ovary.commands.diagnose import Diagnoser
from keras_ovary.pipeline.step import Step
from keras_ovary.web.app import create_app
from keras_ovary.web.server import create_server, open_listener

RELEASED = Path(__file__).parents[1] / "pipeline" / "released"
DESKTOP, PHONE = {"width": 1100, "height": 800}, {"width": 320, "height": 640}
WCAG_TAGS = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def make_step():
    """A step whose `transform_sample` is the given function."""
    return lambda transform: type("FunctionStep", (Step,), {"transform_sample": staticmethod(transform)})()


@pytest.fixture(scope="session")
def launchers():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("screenshot.py"))))


@pytest.fixture(scope="session")
def tab(launchers):
    """One for all tests, because each new tab starts a process."""
    if not launchers.find_chromium():
        pytest.skip(launchers.INSTALL)
    with launchers.launch_chromium() as browser:
        yield browser.new_context(viewport=DESKTOP, reduced_motion="reduce", has_touch=True).new_page()


@pytest.fixture
def page(tab):
    """A script error, a violation of the content policy, or a request beyond the page's own origin fails the test."""
    page, errors = tab, []

    def check_request(request):
        origin = "/".join(page.url.split("/")[:3]) + "/" if page.url.startswith("http") else "data:"
        if not request.is_navigation_request() and not request.url.startswith((origin, "data:", "blob:")):
            errors.append(request.url)

    listeners = {
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: "Content Security Policy" in message.text and errors.append(message.text),
        "request": check_request,
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    yield page
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    page.emulate_media(media="screen", color_scheme="light")
    page.set_viewport_size(DESKTOP)
    assert not errors


@pytest.fixture
def assert_accessible(page):
    """No axe-core violation of WCAG 2.2 AA in the page's current state, and no sideways scrolling at that width."""

    def check(is_phone=False):
        page.set_viewport_size(PHONE if is_phone else DESKTOP)
        results = Axe().run(page, options={"runOnly": WCAG_TAGS, "resultTypes": ["violations"], "preload": False})
        assert not results.violations_count, results.generate_report()
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        page.set_viewport_size(DESKTOP)

    return check


@pytest.fixture
def press_tab_until(page):
    """Reach an element by keyboard alone."""

    def press(locator):
        element = locator.element_handle()
        for _ in range(60):
            if element.evaluate("element => element === document.activeElement"):
                return
            page.keyboard.press("Tab")
        pytest.fail(f"Tab does not reach {locator}.")

    return press


@pytest.fixture(scope="session")
def models():
    """One outlines by itself; the other starts from a box, and splits the lesion into components."""
    return SimpleNamespace(automatic=RELEASED / "format-1-graph-cut/model", box=RELEASED / "format-1-unet/model")


@pytest.fixture(scope="session")
def scans():
    return sorted((RELEASED / "format-1-unet/images").iterdir())


@pytest.fixture(scope="session")
def pixels(scans):
    return np.asarray(Image.open(scans[1]).convert("L"))


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    """Where a server of this process puts its temporary files."""
    (directory := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


@contextmanager
def _run_server(model, change=None, token=None):
    diagnoser = Diagnoser(model)
    if change:
        diagnoser.pipeline = change(diagnoser.pipeline)
    server = create_server(create_app(diagnoser), "127.0.0.1", token)
    with open_listener("127.0.0.1", 0) as listener, requests.Session() as session:
        session.trust_env = False
        port = listener.getsockname()[1]
        url = f"http://127.0.0.1:{port}"

        def post(files, choices=None, path="diagnose", clinical=None, **settings):
            """A file is a path, or a name with its bytes."""
            parts = [("files", (file.name, file.read_bytes()) if isinstance(file, Path) else file) for file in files]
            data = {name: json.dumps(value) for name, value in [("choices", choices), ("clinical", clinical)] if value}
            return session.post(f"{url}/api/{path}", files=parts, data=data, timeout=30, **settings)

        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield SimpleNamespace(url=url, port=port, post=post, session=session, diagnoser=diagnoser)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def automatic_server(models):
    with _run_server(models.automatic) as server:
        yield server


@pytest.fixture(scope="session")
def box_server(models):
    with _run_server(models.box) as server:
        yield server


@pytest.fixture
def serve_model(automatic_server, monkeypatch):
    """The session's server, with another model or other fields of its pipeline until the test ends."""

    def serve(model=None, metadata=None, **changes):
        diagnoser = automatic_server.diagnoser
        for name, value in vars(Diagnoser(model)).items() if model else ():
            monkeypatch.setattr(diagnoser, name, value)
        changes["metadata"] = replace(diagnoser.pipeline.metadata, **metadata or {})
        monkeypatch.setattr(diagnoser, "pipeline", replace(diagnoser.pipeline, **changes))
        return automatic_server

    return serve


@pytest.fixture
def start_server():
    """A server whose pipeline a function has changed, or that requires a token."""
    with ExitStack() as stack:
        yield lambda *arguments, **settings: stack.enter_context(_run_server(*arguments, **settings))


@pytest.fixture
def write_dicom(tmp_path):
    """Write an ultrasound image or clip, or, given a height `z`, an MRI slice."""

    def write(name, frames, z=None, **tags):
        data = Dataset()
        data.update({"SOPClassUID": uid.UltrasoundImageStorage, "Modality": "US", "PatientID": "ID-0417"})
        data.set_pixel_data(frames, "MONOCHROME2", 8)
        if z is not None:
            data.update({"SOPClassUID": uid.MRImageStorage, "Modality": "MR", "SeriesInstanceUID": "1.2.3"})
            data.update({"ImagePositionPatient": [0, 0, z], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]})
        data.update(tags)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        data.save_as(tmp_path / name, enforce_file_format=True)
        return tmp_path / name

    return write
