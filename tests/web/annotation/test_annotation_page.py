"""The page of `annotate` in headless Chromium."""

import time

import numpy as np
import SimpleITK as sitk
from playwright.sync_api import expect

from keras_ovary.imaging.boxes import Box, find_bounding_box

MIN_VIEW_MS = 500


def wait_until_idle(page):
    expect(page.locator("#main")).to_have_attribute("aria-busy", "false")


def review_frame(page, key):
    wait_until_idle(page)
    page.wait_for_timeout(MIN_VIEW_MS)
    page.keyboard.press(key)
    wait_until_idle(page)


def open_page(page, url):
    page.goto(url)
    wait_until_idle(page)


def get_position(page, x, y):
    """The window coordinates of a point of the 100 x 80 image."""
    stage = page.locator(".viewer-stage").bounding_box()
    return stage["x"] + stage["width"] * x / 100, stage["y"] + stage["height"] * y / 80


def drag_mouse(page, start, end):
    page.mouse.move(*get_position(page, *start))
    page.mouse.down()
    page.mouse.move(*get_position(page, *end))
    page.mouse.up()


def delay_actions(session):
    """The next scan is then on the screen while the previous one is still pending."""
    apply_action = session.apply_action

    def apply_slowly(*arguments):
        time.sleep(0.3)
        return apply_action(*arguments)

    session.apply_action = apply_slowly
    return session


def test_user_reviews_by_mouse_and_touch_stops_and_resumes(
    page, table, start_session, serve_session, read_output, assert_accessible, lesion
):
    with serve_session(start_session(table)) as url:
        open_page(page, url)
        assert "malignant" not in page.content()
        review_frame(page, "a")
        page.get_by_role("button", name="Box").click()
        drag_mouse(page, (10, 10), (50, 40))
        page.get_by_role("button", name="Brush").click()
        page.get_by_label("Erase").check()
        drag_mouse(page, (20.5, 20.5), (30.5, 20.5))
        wait_until_idle(page)
        assert_accessible()
        title = page.locator("#scan-title").inner_text()
    review_frame(page, "a")
    expect(page.locator("#error")).to_contain_text("did not respond")
    expect(page.locator("#scan-title")).to_have_text(title)
    with serve_session(delay_actions(start_session(table))) as url:
        open_page(page, url)
        expect(page.locator("#scan-title")).to_have_text(title)
        expect(page.locator("#scan-state")).to_have_text("Edited, not yet accepted")
        page.get_by_role("button", name="Polygon").tap()
        for point in (70, 50), (90, 50), (90, 70), (70, 70), (70, 50):
            page.touchscreen.tap(*get_position(page, *point))
        assert_accessible(is_phone=True)
        review_frame(page, "a")
        review_frame(page, "n")
        expect(page.locator("#finished")).to_contain_text("Every readable scan is reviewed")
    cells, (empty, accepted, corrected) = read_output()
    assert cells["mask_source"].tolist() == ["no_lesion", "accepted", "corrected"]
    assert not empty.any()
    assert np.array_equal(accepted[0], lesion)
    assert find_bounding_box(corrected[0]) == Box(10, 10, 80, 60)
    assert corrected[0, [20, 30, 60], [25, 25, 80]].tolist() == [False, True, True]


def test_keyboard_draws_undoes_and_goes_slice_by_slice(
    page, tmp_path, start_session, serve_session, read_output, lesion
):
    (tmp_path / "data").mkdir()
    voxels = np.stack([lesion * level for level in (0, 900, 900, 0)]).astype(np.int16)
    sitk.WriteImage(sitk.GetImageFromArray(voxels), tmp_path / "data/volume.nii.gz")
    with serve_session(start_session(tmp_path / "data")) as url:
        open_page(page, url)
        review_frame(page, "n")
        expect(page.locator("#scan-title")).to_contain_text("slice 3 of 4")
        page.keyboard.press("u")
        expect(page.locator("#scan-title")).to_contain_text("slice 2 of 4")
        review_frame(page, "a")
        for key in "b", "Space", *["ArrowRight", "ArrowDown"] * 3, "Shift+ArrowRight", "Space":
            page.keyboard.press(key)
        review_frame(page, "a")
        page.keyboard.press("PageUp")
        expect(page.locator("#scan-state")).to_have_text("Accepted")
        page.wait_for_timeout(MIN_VIEW_MS)
        page.get_by_role("button", name="No lesion on the unreviewed slices (2)").press("Enter")
        expect(page.locator("#finished")).to_be_visible()
    assert read_output()[1][0].sum(axis=(1, 2)).tolist() == [0, 600, 7 * 6, 0]


def test_double_press_and_second_tab_accept_nothing_unseen(page, table, start_session, serve_session):
    with serve_session(session := start_session(table)) as url:
        open_page(page, url)
        page.wait_for_timeout(MIN_VIEW_MS)
        # The second press comes as soon as the page is idle again, however slow the machine is.
        page.evaluate("""() => new Promise((resolve) => {
          const press = () => document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "a", bubbles: true }));
          const main = document.querySelector("main");
          const observer = new MutationObserver(() => {
            if (main.ariaBusy === "true") return;
            observer.disconnect();
            press();
            resolve();
          });
          observer.observe(main, { attributes: true });
          press();
        })""")
        wait_until_idle(page)
        assert session.count_statuses() == {"accepted": 1, "pending": 2}
        scan_id = page.locator("#scan-title").inner_text().split()[1].lower()
        other_tab_action = {"kind": "box", "points": [[0, 0], [9, 9]], "frame": 0}
        session.apply_action(scan_id, other_tab_action | {"revision": session.records[scan_id].revision})
        review_frame(page, "a")
        expect(page.locator("#error")).to_contain_text("another tab")
        expect(page.locator("#scan-state")).to_have_text("Edited, not yet accepted")
        assert session.count_statuses() == {"accepted": 1, "pending": 2}
