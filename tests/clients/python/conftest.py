"""Gives each test a broker of its own, and says what to expect of a reference broker."""

import shutil
from pathlib import Path
from typing import Iterator

import pytest

from brokers import BROKER, ActiveMq, Mosquitto, Restante
from stage import Stage


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items if BROKER != "restante" else []:
        if (item.path.name == "test_mqtt.py") != (BROKER == "mosquitto"):
            item.add_marker(pytest.mark.xfail(reason=f"not a test of {BROKER}", run=False))
        elif only := item.get_closest_marker("restante_only"):
            item.add_marker(pytest.mark.xfail(reason=f"Restante only: {only.args[0]}", run=False))
        elif differs := item.get_closest_marker("differs"):
            item.add_marker(pytest.mark.xfail(reason=f"{BROKER} {differs.args[0]}", strict=True))


@pytest.fixture
def tmp_path(tmp_path: Path) -> Iterator[Path]:
    """Pytest keeps each test's directory, and the stores of a whole run take many gigabytes."""
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture
def stage(tmp_path: Path, request: pytest.FixtureRequest) -> Iterator[Stage]:
    config = "\n".join(marker.args[0] for marker in request.node.iter_markers("config"))
    broker = (Restante(tmp_path, config) if BROKER == "restante"
              else {"activemq": ActiveMq, "mosquitto": Mosquitto}[BROKER](tmp_path))
    stage = Stage(broker)
    try:
        broker.start()
        yield stage
        print(stage.broker.log.read_text())
        assert stage.broker.is_running(), "the broker died"
    finally:
        stage.close()
