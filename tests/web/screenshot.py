"""Take the README's screenshot of the page.

    python tests/web/screenshot.py breast_ultrasound RUN/phantoms/images/phantom003.png docs/serve.png

The browser tests start Chromium and the server in the same way.
"""

import argparse
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
INSTALL = (
    "The page's tests need Chromium. Install it (Debian: `sudo apt-get install chromium`; macOS: "
    "`brew install --cask chromium`), or set CHROMIUM to the path of Chromium or Chrome."
)


def find_chromium():
    names = (
        [os.environ["CHROMIUM"]] if os.environ.get("CHROMIUM") else ["chromium", "chromium-browser", "google-chrome"]
    )
    return next(filter(None, map(shutil.which, names)), None)


def require_chromium():
    return find_chromium() or sys.exit(INSTALL)


@contextmanager
def launch_chromium():
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Its sandbox does not start as root.
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=require_chromium(), args=FLAGS, chromium_sandbox=not as_root)


@contextmanager
def run_server_process(model, **settings):
    """`keras-ovary serve` in a process of its own, and its address."""
    command = [sys.executable, "-m", "keras_ovary", "serve", model, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **settings) as process:
        try:
            yield process, process.stdout.readline().strip() or sys.exit("The server did not start.")
        finally:
            process.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("scan")
    parser.add_argument("out")
    parser.add_argument("--show", action="append", default=[], choices=["Components", "Heat map"])
    arguments = parser.parse_args()
    with run_server_process(arguments.model) as (_, url), launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 830})
        page.goto(url)
        page.get_by_text("No case yet").wait_for()
        page.set_input_files("#files", arguments.scan)
        page.get_by_role("button", name="Download Result").wait_for()
        for layer in arguments.show:
            page.get_by_role("checkbox", name=layer).check()
        page.screenshot(path=arguments.out, full_page=True)


if __name__ == "__main__":
    main()
