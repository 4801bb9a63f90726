"""One browser for all tests, and a broker for each."""

import shutil
from pathlib import Path
from typing import Iterator

import pytest
from selenium.webdriver import Chrome

from console import Console, start_chromium
from served import Served
from stage import Stage


@pytest.fixture(scope="session")
def browser() -> Iterator[Chrome]:
    with start_chromium() as browser:
        yield browser


@pytest.fixture
def broker(tmp_path: Path, request: pytest.FixtureRequest) -> Iterator[Served]:
    config = "\n".join(marker.args[0] for marker in request.node.iter_markers("config"))
    broker = Served(tmp_path, config)
    try:
        broker.start()
        yield broker
    finally:
        broker.kill()
        shutil.rmtree(tmp_path)


@pytest.fixture
def stage(broker: Served) -> Iterator[Stage]:
    stage = Stage(broker)
    yield stage
    stage.close()


@pytest.fixture
def console(browser: Chrome, broker: Served) -> Iterator[Console]:
    console = Console(browser, broker)
    yield console
    browser.get("about:blank")
    assert console.faults() == []
