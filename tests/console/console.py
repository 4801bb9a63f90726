"""The console as an operator sees it: things are found by the words on the screen."""

import os
import shutil
import time
from typing import Any, Callable, Optional

from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains, Chrome, ChromeOptions
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.remote.webelement import WebElement

from brokers import LOOPBACK, PATIENCE_SECONDS
from served import Served

FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage",
    "--no-proxy-server", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}",
    "--window-size=1360,900", "--hide-scrollbars",
    "--disable-features=BackForwardCache,SpareRendererForSitePerProcess,WebUIOmniboxPopup",
]
# While a dialog is open, nothing else can be used.
FIND = """
const [selector, words] = arguments;
const all = (document.querySelector("dialog[open]") ?? document).querySelectorAll(selector);
const label = (node) => node.labels?.[0]?.innerText.split("\\n")[0] ?? node.ariaLabel;
return [...all].find((node) => (label(node) ?? node.textContent) === words);
"""
CARD = """
const card = [...document.querySelectorAll(".card")].find((c) => c.ariaLabel === arguments[0]);
const texts = (parent, selector) =>
  [...parent?.querySelectorAll(selector) ?? []].map((node) => node.textContent);
const named = (names, values) => Object.fromEntries(names.map((name, at) => [name, values[at]]));
"""
ROWS = CARD + """
return card && [...card.querySelectorAll("tbody tr")].map((row) =>
  named(texts(card, "th"), texts(row, "td")));
"""
FACTS = CARD + 'return named(texts(card, "dt"), texts(card, "dd"));'
FIGURES = CARD + """
return named(texts(document, ".figure span"), texts(document, ".figure strong"));
"""


def installed(program: str) -> str:
    path = shutil.which(program)
    assert path, f"{program} is not on the PATH; tests/run installs it"
    return path


def start_chromium() -> Chrome:
    options = ChromeOptions()
    options.binary_location = installed("chromium")
    for flag in FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return Chrome(service=Service(installed("chromedriver")), options=options)


def eventually(look: Callable[[], Any], is_right: Callable[[Any], object] = bool) -> Any:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_right(seen := look()):
        assert time.monotonic() < deadline, f"the page kept showing {seen!r}"
        time.sleep(0.03)
    return seen


class Console:
    def __init__(self, browser: Chrome, broker: Served) -> None:
        self.browser = browser
        self.broker = broker

    def open(self, address: str = "") -> None:
        self.browser.get(f"http://{self.broker.http}/#/{address}")

    def script(self, source: str, *arguments: object) -> Any:
        return self.browser.execute_script(source, *arguments)

    def find(self, selector: str, words: str) -> WebElement:
        return eventually(lambda: self.script(FIND, selector, words))

    def click(self, words: str, within: str = "") -> None:
        def clicked() -> bool:
            try:
                control = self.find(f"{within} :is(a, button, summary, input)", words)
                self.script("arguments[0].scrollIntoView({block: 'nearest'})", control)
                control.click()
            except StaleElementReferenceException:
                return False
            return True
        eventually(clicked)

    def go(self, words: str) -> None:
        """Follows a link, and waits for its page."""
        leaving = eventually(lambda: self.script("return document.querySelector('.page')"))
        self.click(words)
        eventually(lambda: self.script("return document.querySelector('.page')") != leaving)

    def fill(self, fields: dict[str, str]) -> None:
        for label, text in fields.items():
            self.find("input, textarea, select", label).send_keys(text)

    def confirm(self, verb: str, fields: Optional[dict[str, str]] = None) -> None:
        """Fills in the dialog, goes ahead, and waits until the broker has agreed."""
        self.fill(fields or {})
        self.click(verb, within="dialog")
        self.shows_exactly("dialog", None)

    def press(self, *keys: str) -> None:
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def focused(self) -> str:
        return self.script("const at = document.activeElement; return at.name || at.textContent")

    def text(self, selector: str) -> Optional[str]:
        return self.script("return document.querySelector(arguments[0])?.textContent", selector)

    def shows(self, words: str, within: str = "body") -> None:
        eventually(lambda: self.text(within) or "", lambda text: words in text)

    def shows_exactly(self, selector: str, words: Optional[str]) -> None:
        eventually(lambda: self.text(selector), lambda text: text == words)

    def shows_rows(self, card: str, *expected: dict[str, str]) -> None:
        """Exactly these rows in this order, going by the columns that are given."""
        eventually(lambda: self.script(ROWS, card), lambda rows: (
            rows is not None and len(rows) == len(expected)
            and all(cells.items() <= row.items() for cells, row in zip(expected, rows))))

    def shows_facts(self, card: str, expected: dict[str, str]) -> None:
        eventually(lambda: self.script(FACTS, card), lambda seen: expected.items() <= seen.items())

    def shows_figures(self, expected: dict[str, str]) -> None:
        eventually(lambda: self.script(FIGURES), lambda seen: expected.items() <= seen.items())

    def faults(self) -> list[str]:
        """Script errors and breaches of the content security policy since the last call."""
        entries = self.browser.get_log("browser")
        return [entry["message"] for entry in entries if entry["source"] != "network"]
