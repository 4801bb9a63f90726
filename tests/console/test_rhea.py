"""AMQP 1.0 with rhea, whose codec is not Proton's, and which sends no SASL header."""

import subprocess
from pathlib import Path

import pytest

from brokers import PATIENCE_SECONDS
from clients import numbers
from console import installed
from stage import TOPIC, Stage

CLIENT = Path(__file__).with_name("rhea_client.mjs")


@pytest.mark.parametrize("containers, capabilities", [
    (["app"] * 4, []),
    (["a", "b", "c", "d"], ["shared", "global"]),
], ids=["unshared", "shared"])
def test_a_durable_gets_what_it_missed_across_a_crash(
        stage: Stage, containers: list[str], capabilities: list[str]) -> None:
    def take(container: str, count: int) -> list[str]:
        return subprocess.run(
            [installed("node"), CLIENT, str(stage.broker.port), container, str(count), "topic",
             *capabilities],
            check=True, stdout=subprocess.PIPE, text=True, timeout=PATIENCE_SECONDS).stdout.split()

    take(containers[0], 0)
    stage.publish(TOPIC, numbers(1, 10))
    assert take(containers[1], 4) == numbers(1, 4)
    stage.publish(TOPIC, numbers(11, 15))
    stage.broker.crash_and_restart()
    assert take(containers[2], 5) == numbers(5, 9)
    assert take(containers[3], 6) == numbers(10, 15)
    [durable] = stage.broker.api("GET", "durables")["items"]
    assert (durable["name"], durable["pending"]) == ("inbox", 0)
