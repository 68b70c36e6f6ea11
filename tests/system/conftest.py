import os
import shutil

import pytest

from support.browser import Page


@pytest.fixture
def page(host):
    """Headless Chromium. No page may have raised an error by the end."""
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or pytest.skip("no chromium")
    quiet = ["background-networking", "component-update", "sync", "gpu", "quic"]
    for argument in ["--headless", "--no-first-run", "--window-size=1280,1100", f"--user-data-dir={host.path}/profile"]:
        options.add_argument(argument)
    for argument in [f"--disable-{feature}" for feature in quiet] + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    driver = webdriver.Chrome(service=webdriver.chrome.service.Service(shutil.which("chromedriver")), options=options)
    yield Page(driver)
    log = driver.get_log("browser")
    driver.quit()
    assert [entry for entry in log if entry["source"] != "network" and entry["level"] != "DEBUG"] == []
