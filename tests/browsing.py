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
