"""A headless Chromium that opens files and reaches for nothing else."""

import os
import shutil

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
)
# WebDriver's codes for these keys.
ENTER, CONTROL = "\ue007", "\ue009"


def chromium(profile):
    """Raises LookupError, naming what is missing."""
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    driver = shutil.which("chromedriver")
    if not (browser and driver):
        raise LookupError("chromium and chromedriver are not both on PATH")
    try:
        from selenium import webdriver
    except ImportError:
        raise LookupError("selenium is not installed") from None
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Chromium refuses to start as root with its sandbox.
    for flag in (*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    # With the driver's path given, selenium downloads nothing.
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


class Page:
    """The report, as a user sees and handles it."""

    def __init__(self, browser):
        self.browser = browser

    def open(self, path, width=1200, fragment=""):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.browser.get("about:blank")
        self.browser.get(path.as_uri() + fragment)

    def __getitem__(self, selector):
        return self.browser.find_element("css selector", selector)

    def visible(self, selector, what="each.innerText"):
        shown = "[...document.querySelectorAll(arguments[0])].filter((each) => each.checkVisibility())"
        return self.browser.execute_script(f"return {shown}.map((each) => {what})", selector)

    def ops(self):
        return [op.removeprefix("jax.numpy.") for op in self.visible(".finding", "each.dataset.op")]

    def rows(self, table):
        return self.visible(f"{table} tbody tr", "[...each.cells].map((cell) => cell.textContent)")

    def choose(self, name, text):
        self.browser.find_element("xpath", f"//select[@name='{name}']/option[.='{text}']").click()

    def _settled(self, expression):
        """Folding is reported, and a link is followed, in a later task than the click."""
        return self.browser.execute_async_script(f"setTimeout(() => arguments[0]({expression}), 10)")

    def focused(self, what):
        return self._settled(f"((each) => {what})(document.activeElement)")

    def pasted(self):
        area = self.browser.execute_script("return document.body.appendChild(document.createElement('textarea'))")
        area.send_keys(f"{CONTROL}v")
        return self.browser.execute_script("arguments[0].remove(); scrollTo(0, 0); return arguments[0].value", area)

    @property
    def fragment(self):
        return self._settled("location.hash.slice(1)")

    def view(self):
        """The address, and all that is to be seen at it."""
        fields = "each.type === 'checkbox' ? each.checked : each.value"
        return self.fragment, (self.visible("main"), self.visible("select, input", fields))
