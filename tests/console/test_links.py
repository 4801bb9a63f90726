"""Links to other brokers, and durables on every member."""

import socket
from pathlib import Path
from typing import Iterator

import pytest

from brokers import LOOPBACK
from console import Console
from served import Served

CONFIG = """
name = "JMSServer1"
[[peer]]
name = "JMSServer2"
address = "{}:{}"
[topic."disquota"]
distributed = "replicated"
"""


@pytest.fixture
def broker(tmp_path: Path) -> Iterator[Served]:
    """Its peer's port is taken, and refuses connections."""
    with socket.socket() as absent_peer:
        absent_peer.bind((LOOPBACK, 0))
        broker = Served(tmp_path, CONFIG.format(*absent_peer.getsockname()))
        try:
            broker.start()
            yield broker
        finally:
            broker.kill()


def test_a_durable_for_every_member_waits_on_a_link_that_is_down(console: Console) -> None:
    console.open("subscribers")
    console.click("Create durable")
    console.click("On every member of a distributed topic")
    console.confirm("Create", {"Subscription name": "billing", "Topic": "disquota"})
    console.go("Links")
    console.shows_rows(
        "Links to other brokers", {"Kind": "peer", "State": "down", "Pending": "1"})
    console.shows("JMSServer2", within="td")
    console.shows("Connection refused", within="td:last-child")
