"""The reading sheets, the heat-map review, the gallery and the report in headless Chromium."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from keras_ovary.reporting.run_report import write_report
from keras_ovary.reporting.scans.blinded import write_heat_review, write_reading_sheets
from keras_ovary.reporting.scans.gallery import ScanPreview, write_gallery

CLASSES = ("benign", "malignant")
# The decision and the probability of malignant. The third is a vote against the mean.
RESULTS = [("benign", 0.1), ("malignant", 0.9), ("benign", 0.54)]


@pytest.fixture
def run_directory(tmp_path):
    """The seed differs in each test, and with it the pages' keys in the shared browser's storage."""
    lesion, previews = np.pad(np.ones((20, 24), bool), 20), []
    for index, (decision, value) in enumerate(RESULTS):
        probabilities = {"benign": 1 - value, "malignant": value}
        names = f"case{index}", f"case{index}.png", CLASSES[index > 0], decision, "ok"
        pixels = np.full((*lesion.shape, 3), 60 + 40 * index, np.uint8)
        layers = {"outline": lesion, "parts": lesion.view(np.uint8), "heat": lesion.astype(float)}
        previews.append(ScanPreview(*names, probabilities, probabilities, pixels, **layers, dice=0.5 + 0.1 * index))
    settings = {"classes": CLASSES, "synthetic": False}
    write_reading_sheets(previews, tmp_path, positive="malignant", seed=tmp_path.name, **settings)
    write_heat_review(previews, tmp_path, seed=tmp_path.name, **settings)
    write_gallery(previews, tmp_path / "cases.html", title="Trial", **settings)
    return tmp_path


def start_session(page, name):
    page.get_by_label("Your name").fill(name)
    if page.get_by_label("Experience").count():
        page.get_by_label("Experience").select_option("novice")
    page.get_by_role("button", name="Start").click()


def wait_for_task(page, number):
    expect(page.locator("#progress")).to_contain_text(f"{number} of 3")
    expect(page.locator("#scale button").first).to_be_enabled()


def answer_tasks(page, keys, first_number=1):
    for number, key in enumerate(keys, first_number):
        wait_for_task(page, number)
        page.keyboard.press(key)


def save_answers(page):
    page.once("dialog", lambda dialog: dialog.accept())
    with page.expect_download() as download:
        page.get_by_role("button", name="Save CSV").click()
    return pd.read_csv(download.value.path())


@pytest.mark.parametrize("name", ["reading/unaided.html", "review/heat-maps.html"])
def test_each_answer_is_for_one_task_that_was_shown(page, run_directory, assert_accessible, name):
    page.goto((run_directory / name).as_uri())
    start_session(page, "AB")
    wait_for_task(page, 1)
    assert_accessible(is_phone=True)
    page.get_by_role("button", name="1 ").dblclick()
    wait_for_task(page, 2)
    page.evaluate("for (const key of '21') dispatchEvent(new KeyboardEvent('keydown', {key}))")
    answer_tasks(page, "2", 3)
    expect(page.locator("#progress")).to_have_text("All done: press Save CSV.")
    page.wait_for_timeout(600)
    page.keyboard.press("1")
    assert save_answers(page).iloc[:, -1].tolist() == [1, 2, 2]


def test_reader_works_by_keyboard_withdraws_stops_and_resumes(page, run_directory, press_tab_until, assert_accessible):
    page.goto((run_directory / "reading/aided.html").as_uri())
    assert_accessible()
    expect(page.locator("#images img")).to_have_count(0)
    for key in "A", "B", "Tab", "e", "Tab", "Enter":
        page.keyboard.press(key)
    answer_tasks(page, "42")
    image = page.get_by_alt_text("Scan 1 of 1")
    wait_for_task(page, 3)
    width = image.bounding_box()["width"]
    page.keyboard.press("+")
    page.keyboard.press("ArrowLeft")
    assert image.bounding_box()["width"] == pytest.approx(1.5 * width, abs=1)
    assert_accessible()
    page.keyboard.press("Home")
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_role("button", name="2 probably benign")).to_have_attribute("aria-pressed", "true")
    press_tab_until(page.get_by_role("button", name="Withdraw rating"))
    page.keyboard.press("Enter")
    assert save_answers(page)["rating"].tolist() == [4]

    page.reload()
    expect(page.get_by_role("button", name="Continue as AB (1 of 3)")).to_be_focused()
    page.keyboard.press("Enter")
    answer_tasks(page, "35", 2)
    expect(page.get_by_role("button", name="Save CSV")).to_be_focused()
    saved = save_answers(page)
    assert saved.drop(columns="code").to_numpy().tolist() == [["AB", "experienced", rating] for rating in (4, 3, 5)]
    assert set(saved["code"]) < set(pd.read_csv(run_directory / "reading-key.csv")["code"])


def test_answers_belong_to_the_reader_who_gave_them(page, run_directory):
    page.goto((run_directory / "reading/unaided.html").as_uri())
    for name, keys in ("AB", "42"), ("=CD", "1"):
        start_session(page, name)
        answer_tasks(page, keys)
        saved = save_answers(page)
        assert (set(saved["reader"]), saved["rating"].tolist()) == ({name.replace("=", "'=")}, list(map(int, keys)))
        page.get_by_role("button", name="Change reader").click()
    start_session(page, " ab ")
    assert save_answers(page)[["reader", "rating"]].to_numpy().tolist() == [["AB", 4], ["AB", 2]]
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Erase my ratings").click()
    expect(page.locator("#resume button")).to_have_text(["Continue as =CD (1 of 3)"])


def test_advice_agrees_with_itself(page, run_directory):
    page.goto((run_directory / "reading/aided.html").as_uri())
    start_session(page, "AB")
    advice = set()
    for _ in RESULTS:
        advice.add(page.locator("#advice").inner_text())
        page.get_by_role("button", name="Next").click()
    assert advice == {
        "The model says benign. Probability of malignant: 10%.",
        "The model says malignant. Probability of malignant: 90%.",
        "The model says benign.",
    }


def test_gallery_menus_cards_and_printed_legend_agree(page, run_directory):
    page.goto((run_directory / "cases.html").as_uri())
    page.get_by_label("Result").select_option("error")
    page.get_by_role("combobox", name="View").select_option("heat")
    page.goto((run_directory / "review/heat-maps.html").as_uri())
    page.go_back()
    expect(page.get_by_label("Result")).to_have_value("error")
    expect(page.locator(".case:visible")).to_have_count(1)
    page.emulate_media(media="print")
    for text in "1 of 3 images (Result error)", "Red speaks for malignant", "Heat map for malignant":
        expect(page.get_by_text(text).filter(visible=True)).to_have_count(1)
    expect(page.locator(".case:visible image:visible")).to_have_count(2)


def test_gallery_sorts_and_enlarges_by_keyboard(page, run_directory, press_tab_until, assert_accessible):
    page.goto((run_directory / "cases.html").as_uri())
    assert_accessible(is_phone=True)
    press_tab_until(page.get_by_label("Lowest Dice first"))
    for key in "Space", "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    expect(page.get_by_role("dialog")).to_contain_text("case0")
    image = page.get_by_alt_text("The enlarged scan")
    width = image.bounding_box()["width"]
    page.keyboard.press("+")
    assert image.bounding_box()["width"] == pytest.approx(1.5 * width, abs=1)
    assert_accessible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Enlarge case0.png")).to_be_focused()


def test_report_is_accessible_and_copies_as_text(page, tmp_path, assert_accessible):
    make_record = runpy.run_path(str(Path(__file__).parents[1] / "reporting/conftest.py"))["_make_record"]
    write_report(make_record(count=60, members={}, features=None, history=None, uncalibrated=None), tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    assert_accessible(is_phone=True)
    copied = page.evaluate("getSelection().selectAllChildren(document.body) ?? getSelection().toString()")
    assert re.search(r"\t\d+\.\d\s% \(\d+\.\d–\d+\.\d; \d+/\d+\)", copied)
    methods = copied[copied.rindex("\nMethods\n") :]
    assert "5-fold cross-validation" in methods and "60 cases" in methods
    link = page.locator("figure a").first
    with page.expect_download() as download:
        link.press("Enter")
    assert b"<svg" in download.value.path().read_bytes()
