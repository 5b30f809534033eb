"""The page of `serve` in headless Chromium."""

import base64
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import keras_ovary as ko
from keras_ovary.data.clinical.columns import ClinicalColumn
from keras_ovary.data.sample import DECLINED, Patch
from keras_ovary.pipeline.combine import Combiner
from keras_ovary.pipeline.decide import Rule
from keras_ovary.pipeline.step import SequenceStep

MARKUP = "<img src=x onerror=alert(1)>"
BOX_FIELDS = ["x", "y", "width", "height"]


def open_case(page, server, files, button="Choose files"):
    page.goto(server.url)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button).click()
    chooser.value.set_files(files)


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("button", name=f"Download {name}").click()
    return started.value.path()


def fill_box(page, box):
    for name, value in zip(BOX_FIELDS, box, strict=True):
        page.fill(f"[name={name}]", str(value))


def read_result(page):
    return json.loads(download(page, "Result").read_text())


def read_layer_colour(page, description):
    """The mean RGB of the layer's visible pixels."""
    url = page.get_by_alt_text(description).get_attribute("src")
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))))
    return pixels[pixels[..., 3] > 0, :3].mean(axis=0)


def send_touches(page, *paths):
    """Move one finger along each path of window positions."""
    session = page.context.new_cdp_session(page)
    for index, points in enumerate(zip(*paths, strict=True)):
        touches = [{"x": float(x), "y": float(y), "id": finger} for finger, (x, y) in enumerate(points)]
        session.send(
            "Input.dispatchTouchEvent", {"type": "touchMove" if index else "touchStart", "touchPoints": touches}
        )
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


@pytest.fixture
def serve_scores(serve_model, make_step):
    """A server whose classifier gives `score(sample)` as the probability of malignant, and a uniform heat map."""

    def serve(score=lambda sample: 0.2, **changes):
        def classify(sample, runtime):
            sample.set_mask(np.ones(sample.frames.shape[:3], bool))
            sample.logits["net"] = np.log([[1 - score(sample), score(sample)]])
            sample.heat["net"] = [Patch(0, sample.bounds, np.ones((2, 2, 2)))]

        defaults = {"steps": (make_step(classify),), "combiner": Combiner(("net",)), "rule": Rule(1, critical_class=1)}
        return serve_model(**defaults | changes)

    return serve


def test_upload_draw_toggle_and_download(page, box_server, models, pixels, write_dicom, tmp_path):
    scan, box = write_dicom("scan.dcm", pixels), [30, 28, 60, 50]
    expected = ko.predict(models.box, scan, box=box, out=tmp_path / "out")
    open_case(page, box_server, scan)
    expect(page.locator("#headline")).to_have_text("Draw a box round the lesion")
    expect(page.get_by_text("Synthetic model")).to_be_visible()
    page.get_by_role("button", name="Draw box").click()
    stage = page.get_by_alt_text("The scan scan.dcm").bounding_box()
    zoom = stage["width"] / pixels.shape[1]
    page.mouse.move(stage["x"] + 90 * zoom, stage["y"] + 78 * zoom)
    page.mouse.down()
    page.mouse.move(stage["x"] + 30 * zoom, stage["y"] + 28 * zoom)
    page.mouse.up()

    case = expected.cases.iloc[0]
    expect(page.locator("#headline")).to_have_text(case["decision"])
    track, marker, band = (page.locator(name).bounding_box() for name in ("#track", ".marker", ".band"))
    assert (marker["x"] + 2 - track["x"]) / track["width"] == pytest.approx(case["p_malignant"], abs=0.01)
    assert (band["x"] - track["x"]) / track["width"] == pytest.approx(0.45, abs=0.01)
    for name, text, shown in ("Outline", "Predicted outline", True), ("Components", "Components", False):
        expect(page.get_by_alt_text(text)).to_be_visible(visible=shown)
        page.get_by_role("checkbox", name=name).click()
        expect(page.get_by_alt_text(text)).to_be_visible(visible=not shown)
    result = json.loads(download(page, "Result").read_text())
    assert result["scans"][0]["box"] == box
    assert result["probabilities"]["malignant"] == pytest.approx(case["p_malignant"])
    mask = Image.open(tmp_path / "out" / expected.images["predicted_mask"][0])
    np.testing.assert_array_equal(Image.open(download(page, "Outline")), mask)

    page.get_by_role("button", name="Clear box").click()
    expect(page.locator("#gauge")).to_be_hidden()
    for name, value in zip(BOX_FIELDS, box, strict=True):
        page.get_by_role("textbox", name=name, exact=True).fill(str(value))
    page.keyboard.press("Tab")
    expect(page.locator("#headline")).to_have_text(case["decision"])


def test_page_shows_volume_heat_map_and_three_classes(
    page, start_server, make_step, models, pixels, write_dicom, assert_accessible
):
    def classify(sample, runtime):
        sample.logits["net"] = np.log([[0.1, 0.7, 0.2]])
        sample.heat["net"] = [Patch(2, sample.bounds, np.ones((2, 2, 3)))]

    def use_three_classes(pipeline):
        return replace(
            pipeline,
            metadata=replace(pipeline.metadata, title=MARKUP, organ=MARKUP, caveats=(MARKUP,), needs=("sequence",)),
            classes=("cyst", MARKUP, "teratoma"),
            steps=(SequenceStep("t2", make_step(classify)),),
            combiner=Combiner(("net",), sequences=("t2",)),
            rule=Rule(floors=(0.3, 0.3, 0.3)),
        )

    series = [write_dicom(f"series/IM{z}", pixels, z) for z in (0, 4, 8)]
    open_case(page, start_server(models.automatic, use_three_classes), series[0].parent, "Choose a directory")
    expect(page.locator("#headline")).to_have_text("Choose the sequence")
    page.get_by_label("Sequence of series/IM0").select_option("t2")
    expect(page.locator("#headline")).to_have_text(MARKUP)
    expect(page.locator("#bars .name")).to_have_text([MARKUP, "teratoma (ruled out)", "cyst (ruled out)"])
    expect(page.locator("#bars .value")).to_have_text(["70.0 %", "20.0 %", "10.0 %"])
    assert page.locator("img[src=x]").count() == 0
    page.get_by_role("checkbox", name="Heat map").check()
    expect(page.get_by_alt_text("Heat map")).to_be_hidden()
    page.get_by_role("slider", name="Slice 2 of 3").press("ArrowRight")
    expect(page.get_by_alt_text("Heat map")).to_be_visible()
    assert_accessible(is_phone=True)


def test_page_names_possible_classes_of_inconclusive_case(page, serve_model, make_step, scans):
    def classify(sample, runtime):
        sample.logits["net"] = np.log([[0.35, 0.1, 0.55]])

    classes, rule = ("cyst", "fibroma", "teratoma"), Rule(floors=(0.3, 0.3, 0.6))
    server = serve_model(steps=(make_step(classify),), combiner=Combiner(("net",)), classes=classes, rule=rule)
    open_case(page, server, scans[:1])
    expect(page.locator("#headline")).to_have_text("Possible: teratoma, cyst")
    expect(page.locator("#bars .name")).to_have_text(["teratoma", "cyst", "fibroma (ruled out)"])


def test_page_shows_why_disagreeing_scans_are_inconclusive(page, serve_scores, scans):
    open_case(page, serve_scores(lambda sample: 0.7 if sample.row.name == scans[0].name else 0.01), scans)
    expect(page.locator("#headline")).to_have_text("inconclusive")
    expect(page.locator("#detail")).to_have_text("The scans disagree: 1 of 2 called malignant. From all 2 scans.")


def test_page_handles_token_drop_declined_and_damaged_scans(
    page, start_server, make_step, models, scans, assert_accessible
):
    def decline(sample, runtime):
        sample.status, sample.reason = DECLINED, "It looks like a photograph."

    steps, token = (make_step(decline),), "a-token-of-16-chars"
    page.goto(start_server(models.automatic, lambda pipeline: replace(pipeline, steps=steps), token).url)
    for typed, text in ("wrong", "That is not the token."), (token, "No case yet"):
        page.get_by_label("This server needs its token").fill(typed)
        page.keyboard.press("Enter")
        expect(page.get_by_text(text)).to_be_visible()
        assert_accessible()
    drop = """([name, bytes]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }"""
    page.evaluate(drop, ["a&amp;b.png", list(scans[0].read_bytes())])
    expect(page.get_by_role("status")).to_contain_text("Declined It looks like a photograph. No decision is given.")
    expect(page.locator("#scan-name")).to_have_text("a&amp;b.png")
    expect(page.locator("#gauge")).to_be_hidden()

    page.set_input_files(
        "#more-files", {"name": "v.mhd", "mimeType": "text/plain", "buffer": b"ElementDataFile = v.raw"}
    )
    expect(page.locator("#errors")).to_contain_text("v.mhd keeps its voxels in another file")
    page.get_by_role("button", name="Continue without the added files").click()
    expect(page.locator("#headline")).to_have_text("Declined")
    page.get_by_role("button", name="New case").click()
    expect(page.get_by_text("Drop one case here")).to_be_visible()
    expect(page.get_by_role("button", name="Download Result")).to_have_count(0)


def test_empty_outline_is_no_lesion_without_a_probability(page, serve_model, make_step, scans):
    step = make_step(lambda sample, runtime: sample.set_mask(np.zeros(sample.frames.shape[:3], bool)))
    open_case(page, serve_model(steps=(step,)), scans[0])
    expect(page.locator("#headline")).to_have_text("No lesion")
    expect(page.locator("#result")).not_to_contain_text("%", use_inner_text=True)


@pytest.mark.parametrize(("classes", "is_shown"), [(("benign", "malignant"), True), (("normal", "malignant"), False)])
def test_verdict_warns_unless_model_knows_normal_scans(page, serve_scores, scans, classes, is_shown):
    open_case(page, serve_scores(classes=classes), scans[0])
    expect(page.locator("#headline")).to_have_text(classes[0])
    expect(page.locator("#result").get_by_text("outlines something in most normal scans")).to_be_visible(
        visible=is_shown
    )


def test_shipped_model_declines_boxed_ovary_and_names_parts_truly(page, serve_model, shared):
    open_case(page, serve_model("breast_ultrasound"), shared / "data/ovary-us/images/704.jpg")
    expect(page.locator("#headline")).to_have_text("Declined")
    fill_box(page, [180, 80, 160, 120])
    result = read_result(page)
    assert (result["status"], result["scans"][0]["box"]) == ("declined", [180, 80, 160, 120])
    expect(page.locator("#detail")).to_contain_text("may not be a breast scan")

    page.set_input_files("#files", shared / "data/breast-us/images/case057.png")
    page.get_by_role("checkbox", name="Components").check()
    expect(page.locator("#legend-parts")).to_contain_text("markedly hypoechoic")
    expect(page.locator("#legend-parts")).not_to_contain_text("hyperechoic")


def test_swipe_scrolls_and_pinch_zooms_and_only_draw_mode_draws(page, serve_scores, scans):
    page.set_viewport_size({"width": 390, "height": 700})
    open_case(page, serve_scores(), scans[0])
    expect(page.locator("#headline")).to_have_text("benign")
    image = page.get_by_alt_text("The scan")

    def get_centre():
        box = page.locator(".viewer-port").bounding_box()
        return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])

    page.get_by_role("button", name="Draw box").click()
    send_touches(page, get_centre() + np.linspace((-60, 60), (60, -60), 4))
    box = read_result(page)["scans"][0]["box"]
    assert box[2] == pytest.approx(120 * Image.open(scans[0]).width / image.bounding_box()["width"], abs=1)

    page.evaluate("scrollTo(0, 0)")
    width = image.bounding_box()["width"]
    send_touches(page, *(get_centre() + np.linspace((30 * sign, 0), (90 * sign, 0), 4) for sign in (-1, 1)))
    assert image.bounding_box()["width"] == pytest.approx(3 * width, rel=0.02)
    page.get_by_role("button", name="Reset view").click()

    page.evaluate("scrollTo(0, 0)")
    send_touches(page, get_centre() + np.linspace((0, 80), (12, -80), 5))
    page.wait_for_function("() => scrollY > 50")
    assert read_result(page)["scans"][0]["box"] == box


def test_viewer_zooms_pans_and_draws_in_scan_pixels(page, serve_scores, scans, press_tab_until, assert_accessible):
    open_case(page, serve_scores(), scans[0])
    expect(page.locator("#headline")).to_have_text("benign")
    image, port = page.get_by_alt_text("The scan"), page.locator(".viewer-port")
    fitted = image.bounding_box()
    press_tab_until(port)
    for key in "++":
        page.keyboard.press(key)
    zoomed = image.bounding_box()
    assert zoomed["width"] == pytest.approx(2.25 * fitted["width"], abs=1)
    assert zoomed["y"] + zoomed["height"] / 2 == pytest.approx(fitted["y"] + fitted["height"] / 2, abs=1)
    page.keyboard.press("ArrowDown")
    x, y = fitted["x"] + 100, fitted["y"] + 100

    def drag_mouse(x_distance, y_distance):
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + x_distance, y + y_distance)
        page.mouse.up()

    drag_mouse(0, 25)
    zoomed, previous = image.bounding_box(), zoomed
    assert zoomed["y"] == pytest.approx(previous["y"] - 60 + 25, abs=1)
    page.get_by_role("button", name="Draw box").click()
    drag_mouse(300, 300)
    scale = Image.open(scans[0]).width / zoomed["width"]
    expected = scale * np.array([x - zoomed["x"], y - zoomed["y"], 300, 300])
    assert read_result(page)["scans"][0]["box"] == pytest.approx(expected, abs=1)

    page.get_by_role("slider", name="Contrast").press("ArrowRight")
    expect(image).to_have_css("filter", "brightness(1) contrast(1.1)")
    page.emulate_media(color_scheme="dark")
    assert_accessible()
    port.press("Home")
    assert image.bounding_box()["width"] == fitted["width"]


def test_responses_keep_typed_digits_and_invalid_boxes_get_a_message(page, serve_scores, scans, assert_accessible):
    open_case(page, serve_scores(), scans[0])
    fill_box(page, [10, 10, 40, 40])
    page.get_by_role("textbox", name="x", exact=True).fill("")
    page.keyboard.type("2")
    assert read_result(page)["scans"][0]["box"] == [2, 10, 40, 40]
    page.get_by_role("textbox", name="x", exact=True).press("End")
    for key in ["5", "Tab", *"12", "Tab", *"101"]:
        page.keyboard.press(key, delay=330)
    assert read_result(page)["scans"][0]["box"] == [25, 12, 101, 40]

    page.fill("[name=width]", "2")
    for name, value, message in [
        ("height", "2", "at least 32 × 32 pixels; got 2 × 2"),
        ("width", "0", "at least 32 × 32 pixels; got 0 × 2"),
        ("width", "40.5", "width must be a whole number"),
        ("x", "-5", "x must be a whole number"),
        ("y", "", "Give all of"),
    ]:
        page.fill(f"[name={name}]", value)
        expect(page.locator("#box-error")).to_contain_text(message)
        expect(page.locator("#headline")).to_have_text("Correct the box")
        expect(page.locator("#gauge")).to_be_hidden()
    assert_accessible(is_phone=True)


def test_heat_map_is_red_for_malignant_only(page, serve_scores, scans):
    open_case(page, serve_scores(lambda sample: 0.9 if sample.row.name == scans[0].name else 0.1), scans)
    page.get_by_role("checkbox", name="Heat map").check()
    for scan, legend, channel in (scans[0], "Red speaks for malignant", 0), (scans[1], "Blue speaks for benign", 2):
        page.get_by_role("button", name=scan.name).click()
        expect(page.locator("#legend-heat")).to_have_text(legend)
        assert read_layer_colour(page, "Heat map").argmax() == channel


def test_unreadable_files_get_their_reason_and_others_go_on(
    page, serve_scores, scans, pixels, write_dicom, tmp_path, assert_accessible
):
    truncated = write_dicom("cut.dcm", pixels)
    truncated.write_bytes(truncated.read_bytes()[:-4000])
    (tmp_path / "clip.mp4").write_bytes(b"\0\0\0\x18ftypmp42")
    open_case(page, serve_scores(), [scans[0], truncated, tmp_path / "clip.mp4"])
    expect(page.locator("#detail")).to_have_text("2 of 3 scans could not be read. From 1 of 3 scans.")
    expect(page.locator("#gauge-value")).to_have_text("20.0 %")
    expect(page.locator("#scans")).to_contain_text("clip.mp4 is a video")
    expect(page.locator("#scans")).to_contain_text("cut.dcm cannot be read (it is truncated")
    assert_accessible()
    for name in "cut.dcm", "clip.mp4":
        page.get_by_label(f"Use {name}").uncheck()
    expect(page.locator("#headline")).to_have_text("benign")


def test_left_out_scan_is_recorded_and_repeated_scan_counts_once(page, serve_scores, scans, pixels, tmp_path):
    Image.fromarray(pixels[::-1]).save(tmp_path / "flipped.png")
    Image.fromarray(pixels[::-1]).save(tmp_path / "repeat.bmp")
    open_case(page, serve_scores(), [*scans, tmp_path / "flipped.png"])
    expect(page.locator("#detail")).to_have_text("From all 3 scans.")
    page.set_input_files("#more-files", tmp_path / "repeat.bmp")
    expect(page.locator("#unused")).to_have_text("repeat.bmp is a copy of flipped.png, and counts once.")
    expect(page.locator("#detail")).to_have_text("From all 3 scans.")
    page.get_by_label("Use flipped.png").uncheck()
    expect(page.locator("#detail")).to_have_text("From 2 of 3 scans.")
    result = read_result(page)
    assert (result["left_out"], result["duplicates"]) == (["flipped.png"], {"repeat.bmp": "flipped.png"})
    assert [scan["name"] for scan in result["scans"]] == [scan.name for scan in scans]


def test_vote_against_the_mean_shows_its_tally(page, serve_model, make_step, scans):
    def classify(sample, runtime):
        sample.logits |= {name: np.log([[1 - value, value]]) for name, value in {"a": 0.3, "b": 0.4, "c": 0.95}.items()}

    server = serve_model(steps=(make_step(classify),), combiner=Combiner(("a", "b", "c")), rule=Rule(1, majority=True))
    open_case(page, server, scans[0])
    expect(page.get_by_role("status")).to_have_text("benign The 3 classifiers vote 2 for benign and 1 for malignant.")


def test_clinical_values_reach_the_model_and_end_with_the_case(page, serve_scores, scans, assert_accessible):
    def score(sample):
        cells = sample.row.cells
        return float(cells["age"] or 10) / 100 + 0.2 * (cells["menopause"] == "yes")

    columns = (
        ClinicalColumn(name="age", kind="numeric", unit="years"),
        ClinicalColumn(name="menopause", kind="ordinal", categories=("no", "yes")),
    )
    open_case(page, serve_scores(score, metadata={"clinical": columns}), scans[0])
    expect(page.locator("#detail")).to_have_text("Not known: age, menopause.")
    page.get_by_label("age (years)").fill("5o")
    expect(page.locator("#errors")).to_contain_text("age is '5o', which is not a number")
    page.get_by_label("age (years)").fill("54")
    page.get_by_label("menopause").select_option("yes")
    expect(page.locator("#gauge-value")).to_have_text("74.0 %")
    assert read_result(page)["clinical"] == {"age": "54", "menopause": "yes"}
    assert_accessible()
    page.set_input_files("#files", scans[1])
    expect(page.locator("#detail")).to_have_text("Not known: age, menopause.")


def test_size_is_in_millimetres_or_unknown(page, serve_scores, scans, pixels, write_dicom):
    open_case(page, serve_scores(), scans[0])
    expect(page.locator("#size")).to_contain_text("unknown")
    page.set_input_files("#files", write_dicom("scan.dcm", pixels[:60, :80], PixelSpacing=[0.5, 0.5]))
    expect(page.locator("#size")).to_contain_text("1200 mm²")
    size = read_result(page)["scans"][0]["size"]
    assert (size["size_diameter_mm"], size["size_volume_mm3"]) == (pytest.approx(50, abs=1), None)
