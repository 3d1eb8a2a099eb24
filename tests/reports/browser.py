"""Headless Chromium without network access."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

PHONE_WIDTH = 360
# A4 minus the page's margins, in CSS pixels.
PORTRAIT_WIDTH, LANDSCAPE_WIDTH = (int((side - 2 * 12) / 25.4 * 96) for side in (210, 297))
_FLAGS = (
    *("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"),
    *("disable-sync", "disable-component-update", "host-resolver-rules=MAP * ~NOTFOUND"),
)


class Browser(webdriver.Chrome):
    def load_page(self, path, width=1400, media="screen"):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": width == PHONE_WIDTH}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})
        self.get(path.absolute().as_uri())

    def select_all(self, selector):
        return self.find_elements(By.CSS_SELECTOR, selector)

    def click_text(self, selector, text):
        next(element for element in self.select_all(selector) if element.text == text).click()

    def map_elements(self, selector, expression="element.innerText"):
        """Evaluate a JavaScript `expression` for each `element` that matches `selector`."""
        script = f"return [...document.querySelectorAll(arguments[0])].map(element => {expression})"
        return self.execute_script(script, selector)


@contextmanager
def open_chromium(profile_directory):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*_FLAGS, f"user-data-dir={profile_directory}", *["no-sandbox"] * is_root]:
        options.add_argument(f"--{flag}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "localhost,127.0.0.1")
        with Browser(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
            yield browser
