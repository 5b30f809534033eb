"""cohort.html in headless Chromium."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

import keras_ovary as ko
from keras_ovary.data.tables.columns import read_table
from keras_ovary.data.tables.exclusions import parse_exclusion


@pytest.fixture
def built(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in "abcdéfgh":
        Image.fromarray(np.eye(8, dtype=np.uint8)).save(tmp_path / "scans" / f"{name}.png")
    return ko.build_cohort(tmp_path / "scans", out=tmp_path / "cohort.csv")


def save_table(page, path):
    with page.expect_download() as download:
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Save table").click()
        chooser.value.set_files(path)
    download.value.save_as(path)


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "cp1252"), ("\t", "utf-16")])
def test_saving_keeps_earlier_exclusions_and_typed_cells(page, built, delimiter, encoding):
    page.goto(built.page.as_uri())
    page.get_by_role("checkbox").nth(0).check()
    save_table(page, built.path)
    edited = read_table(built.path).assign(label=list("stuvwxyz"), note='größer; "a", b\nc')[::-1]
    edited.to_csv(built.path, index=False, sep=delimiter, encoding=encoding)

    page.goto(built.page.as_uri())
    page.get_by_label("Reason").fill("no")
    page.get_by_role("checkbox", name="é.png").check()
    save_table(page, built.path)
    edited.loc[edited["image"] == "scans/é.png", "excluded"] = "excluded: no"
    pd.testing.assert_frame_equal(read_table(built.path).reset_index(drop=True), edited.reset_index(drop=True))
    assert ko.read_cohort(built.path).left_out == {"poor quality": 1, "excluded": 1}
    expect(page.locator("#count")).to_have_text("2 of 8 excluded")


def test_page_is_accessible_and_works_by_keyboard(page, built, assert_accessible, press_tab_until):
    page.goto(built.page.as_uri())
    press_tab_until(page.get_by_role("checkbox", name="b.png"))
    page.keyboard.press("Space")
    expect(page.locator("#count")).to_have_text("1 of 8 excluded")
    assert_accessible(is_phone=True)


def test_page_shares_the_exclusion_rule_and_rereads_a_changed_table(page, built):
    cells = ["n/a", "No", "0", "None.", "-", "nein", "yes", "Blurred"]
    built.table.assign(excluded=cells).to_csv(built.path, index=False)
    page.goto(built.page.as_uri())
    page.locator("#file").set_input_files(built.path)
    expect(page.get_by_role("status").first).to_have_text("Opened cohort.csv.")
    assert [box.is_checked() for box in page.get_by_role("checkbox").all()] == list(map(parse_exclusion, cells))

    page.get_by_role("checkbox").last.uncheck()
    built.table.assign(excluded=cells, label="benign").to_csv(built.path, index=False)
    save_table(page, built.path)
    table = read_table(built.path)
    assert (table["excluded"].tolist(), set(table["label"])) == ([*cells[:-1], ""], {"benign"})
