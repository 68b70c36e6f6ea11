"""gpulog's page, as a person reads it. SCREENSHOTS names a directory to save pictures in."""

import os
import time

from support.processes import eventually

HOSTILE = '<img src=x onerror="document.title=1">}\\"\n</td></script><!--__proto__'


class Page:
    def __init__(self, driver):
        self.driver = driver
        self.script = driver.execute_script

    def open(self, url):
        self.driver.get(url)
        return self

    def find(self, selector):
        return eventually(lambda: self.driver.find_elements("css selector", selector))[0]

    def texts(self, selector):
        return self.script("return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    def expect(self, read, expected):
        """Waits until `read`, a function or a selector, gives this."""
        probe = read if callable(read) else lambda: self.texts(read)
        deadline = time.monotonic() + 20
        while probe() != expected and time.monotonic() < deadline:
            time.sleep(0.05)
        assert probe() == expected

    def column(self, title):
        """A selector for it."""
        return f"#jobs td:nth-child({self.texts('#jobs th').index(title) + 1})"

    def plots(self):
        """By name: the last value, and the readout."""
        return {name: (last, readout) for name, last, readout in zip(*map(self.texts, PLOT_PARTS))}

    def plot(self, name):
        eventually(lambda: self.plots().get(name, "  ")[1].strip())
        return self.driver.find_elements("css selector", "figure")[self.texts(PLOT_PARTS[0]).index(name)]

    def actions(self):
        from selenium.webdriver import ActionChains

        return ActionChains(self.driver)

    def press(self, *keys):
        from selenium.webdriver import Keys

        self.actions().send_keys(*(getattr(Keys, key) for key in keys)).perform()

    def focus(self):
        return self.script("return document.activeElement.id")

    def photograph(self, name, after_seconds=0):
        if folder := os.environ.get("SCREENSHOTS"):
            time.sleep(after_seconds)
            self.driver.save_screenshot(f"{folder}/{name}.png")


PLOT_PARTS = ("figure b.name", "figure .last", "figure .readout")
