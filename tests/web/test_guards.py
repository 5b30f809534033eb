"""Access control, file handling and load limits of the server."""

import os
import signal
import socket
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest
import requests
import SimpleITK as sitk

import keras_ovary as ko
from keras_ovary.web import application, request_queue, uploads

FORM = "multipart/form-data; boundary=b"
PART = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a.png"\r\n\r\n'
META = "ObjectType = Image\nNDims = 3\nDimSize = 16 16 1\nElementType = MET_UCHAR\n"
NRRD = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 16 16 1\nencoding: raw\n"


def open_partial_upload(server, length=10_000):
    client = socket.create_connection(("127.0.0.1", server.port), timeout=10)
    head = f"Host: 127.0.0.1:{server.port}\r\nContent-Type: {FORM}\r\nContent-Length: {length}"
    client.sendall(f"POST /api/diagnose HTTP/1.1\r\n{head}\r\n\r\n".encode() + PART)
    return client


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def prepend_step(step):
    return lambda pipeline: replace(pipeline, steps=(step, *pipeline.steps))


def test_foreign_host_or_origin_is_rejected(automatic_server, scans):
    own_host = f"localhost:{automatic_server.port}"
    for headers, status in [
        ({"Host": own_host, "Origin": f"http://{own_host}"}, 200),
        ({"Host": f"other.example:{automatic_server.port}"}, 403),
        ({"Host": f"{own_host}.other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": f"http://127.0.0.1:{automatic_server.port + 1}"}, 403),
        ({"Origin": "null"}, 403),
    ]:
        for response in (
            automatic_server.session.get(automatic_server.url, headers=headers),
            automatic_server.post(scans[:1], path="preview", headers=headers),
        ):
            assert response.status_code == status
            assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")
            assert response.headers["Cache-Control"] == "no-store"


def test_every_api_request_requires_token(start_server, models, scans):
    server = start_server(models.automatic, token="a-token-of-16-chars")
    for authorization, status in ("", 401), ("Bearer another-tökén-of-16", 401), ("Bearer a-token-of-16-chars", 200):
        headers = {"Authorization": authorization}
        assert server.session.get(f"{server.url}/api/model", headers=headers).status_code == status
        assert server.post(scans[:1], path="preview", headers=headers).status_code == status


@pytest.mark.parametrize(("host", "token"), [("0.0.0.0", None), ("", None), ("0.0.0.0", ""), ("0.0.0.0", "short")])
def test_non_loopback_host_requires_valid_token(models, monkeypatch, host, token):
    monkeypatch.setattr("keras_ovary.web.server.open_listener", lambda *address: pytest.fail("It would have listened."))
    with pytest.raises(ko.Refusal, match="token"):
        ko.serve(models.automatic, host=host, token=token)


def test_serve_rejects_port_in_use(cli, automatic_server, models):
    result = cli("serve", models.automatic, "--port", automatic_server.port)
    assert result.exit_code == 1
    assert f"Cannot listen on port {automatic_server.port}" in result.stderr


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("v.mhd", META + "ElementDataFile = {path}\n"),
        ("v.MHA", META + "ElementDataFile : ../../private.raw\n"),
        ("v.mha", META + "ElementDataFile = LIST\n{path}\n"),
        ("v.mha", META + "Comment =\nElementDataFile = LOCAL\nElementDataFile = {path}\n"),
        ("v.nhdr", NRRD + "data file: {path}\n"),
        ("v.nrrd", NRRD + "DataFile: ../../private.raw\n"),
        ("v.nrrd", NRRD + "data file: LIST\n{path}\n"),
    ],
)
def test_header_cannot_name_a_file_that_was_not_uploaded(automatic_server, temporary_directory, tmp_path, name, header):
    (private := tmp_path / "private.raw").write_bytes(bytes(range(256)))
    response = automatic_server.post([(name, header.format(path=private).encode()), ("LIST", b"0")], path="preview")
    assert response.status_code == 422
    assert response.json()["faults"][0].startswith(f"{name} keeps its voxels in another file")


def test_file_names_cannot_escape_request_directory(automatic_server, scans, temporary_directory, tmp_path):
    for name in "../../out.png", "..\\..\\out.png", str(tmp_path / "out.png"), "é <b>.png":
        assert automatic_server.post([(name, scans[0].read_bytes())], path="preview").status_code == 200
    for names in [".."], ["x" * 300 + ".png"], ["a.png", "a.png/b.png"]:
        assert automatic_server.post([(name, b"0") for name in names], path="preview").status_code == 422
    assert list(tmp_path.rglob("*")) == [temporary_directory]


def test_failure_keeps_no_file_and_logs_no_name(start_server, make_step, models, scans, temporary_directory, caplog):
    def fail(sample, runtime):
        raise RuntimeError(sample.row.name)

    assert start_server(models.automatic, prepend_step(make_step(fail))).post(scans[:1]).status_code == 500
    assert "RuntimeError" in caplog.text and scans[0].stem not in caplog.text
    assert not any(temporary_directory.iterdir())


def test_malformed_form_is_rejected(automatic_server, scans):
    def post_status(body, kind=FORM):
        return automatic_server.session.post(
            f"{automatic_server.url}/api/diagnose", body, headers={"Content-Type": kind}
        ).status_code

    scan = PART + scans[0].read_bytes() + b"\r\n"
    assert post_status(scan + b"--b--\r\n") == 200
    assert post_status(scan + scan[:900]) == post_status(b"noise") == post_status(scan, "multipart/form-data") == 400
    assert post_status(b"{}", "application/json") == 415


def test_size_and_number_of_files_are_limited(automatic_server, scans, monkeypatch):
    with open_partial_upload(automatic_server, request_queue.MAX_BODY_BYTES + 1) as client:
        assert client.recv(12) == b"HTTP/1.1 413"
    monkeypatch.setattr(uploads, "MAX_FILES", 1)
    assert automatic_server.post(scans).status_code == 413
    monkeypatch.setattr(request_queue, "MAX_BODY_BYTES", 100)
    unannounced = automatic_server.session.post(
        f"{automatic_server.url}/api/diagnose", iter([PART, PART]), headers={"Content-Type": FORM}
    )
    assert unannounced.status_code == 413


def test_slow_uploads_do_not_block_or_leak_files(automatic_server, scans, temporary_directory, monkeypatch):
    def count_open_uploads():
        links = (f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd"))  # noqa: PTH208
        return sum(os.path.realpath(link).startswith(str(temporary_directory)) for link in links)

    if not psutil.LINUX:
        pytest.skip("sees nameless temporary files through /proc")
    clients = [open_partial_upload(automatic_server) for _ in range(8)]
    wait_until(lambda: count_open_uploads() == 8)
    assert automatic_server.post(scans[:1]).status_code == 200
    for client in clients:
        client.close()
    wait_until(lambda: count_open_uploads() == 0)
    monkeypatch.setattr(application, "UPLOAD_TIMEOUT_SECONDS", 0.05)
    with open_partial_upload(automatic_server) as client:
        assert client.recv(12) == b"HTTP/1.1 408"
    assert not any(temporary_directory.iterdir())


@pytest.mark.parametrize(("limit", "value"), [("MAX_REQUESTS", 1), ("QUEUE_TIMEOUT_SECONDS", 0.05)])
def test_overload_returns_503_with_retry_after(start_server, make_step, models, scans, monkeypatch, limit, value):
    started_event, resume_event = threading.Event(), threading.Event()
    server = start_server(
        models.automatic, prepend_step(make_step(lambda sample, runtime: (started_event.set(), resume_event.wait(20))))
    )
    monkeypatch.setattr(request_queue, limit, value)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(server.post, scans[:1])
        assert started_event.wait(20)
        second, page = server.post(scans[:1]), server.session.get(server.url)
        resume_event.set()
    assert (first.result().status_code, second.status_code, page.status_code) == (200, 503, 200)
    assert second.headers["Retry-After"]
    assert server.post(scans[:1]).status_code == 200


def test_serve_binds_loopback_without_heavy_imports_or_logged_names(
    launchers, models, scans, temporary_directory, tmp_path
):
    """The heavy packages are shadowed by ones that fail, as they would in the light install."""
    for name in "keras", "tensorflow", "pandas", "matplotlib":
        (tmp_path / f"{name}.py").write_text("raise SystemError('too heavy')")
    sitk.WriteImage(sitk.Image(8, 8, 2, sitk.sitkUInt8), tmp_path / "v.nii")
    skewed = bytearray((tmp_path / "v.nii").read_bytes())
    struct.pack_into("f", skewed, 280, -3)  # A scale that ITK warns of, naming the file.
    settings = {
        "stderr": subprocess.PIPE,
        "env": os.environ | {"TMPDIR": str(temporary_directory), "PYTHONPATH": str(tmp_path)},
    }
    with launchers.run_server_process(models.box, **settings) as (process, url), requests.Session() as session:
        session.trust_env = False
        choices = {"choices": '{"Jane Doe.png": {"box": [30, 28, 60, 50]}}'}
        file = {"files": ("Jane Doe.png", scans[1].read_bytes())}
        assert session.post(f"{url}api/diagnose?pictures=true", choices, files=file).json()["status"] == "ok"
        assert session.post(f"{url}api/preview", files={"files": ("Jane Doe.nii", b"x" * 999)}).status_code == 422
        assert session.post(f"{url}api/preview", files={"files": ("Jane Doe.nii", skewed)}).status_code == 200
        listeners = [link for link in psutil.Process(process.pid).net_connections() if link.status == "LISTEN"]
        assert [link.laddr.ip for link in listeners] == ["127.0.0.1"]
        process.send_signal(signal.SIGINT)
        output = "".join(process.communicate())
    assert process.returncode == 0
    assert "Jane" not in output and "Traceback" not in output
    assert not any(temporary_directory.iterdir())
