"""The documented alert rules, and the metrics that they read."""

import re
import subprocess
from urllib.request import urlopen

import pytest

from brokers import CLIENTS, RESTANTE
from stage import TOPIC, Stage

RULES = CLIENTS.parents[1] / "docs" / "alerts.yml"


@pytest.mark.restante_only("its metrics")
def test_the_rules_are_valid_and_read_metrics_that_exist(stage: Stage, tmp_path) -> None:
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    stage.durable().disconnect()
    stage.publish(TOPIC, ["waits"])
    subprocess.run([RESTANTE, "backup", tmp_path / "copy", "--url", stage.broker.url()], check=True)
    served = re.findall(r"^restante_\w+", urlopen(stage.broker.url() + "/metrics").read().decode(),
                        re.MULTILINE)
    assert set(re.findall(r"restante_\w+", RULES.read_text())) <= set(served)
