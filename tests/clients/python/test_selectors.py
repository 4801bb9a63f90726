"""Selectors and noLocal."""

import pytest

from clients import Refused, numbers, texts
from stage import QUEUE, TOPIC, Stage

MESSAGE = {"n": "7", "urgent": "true", "city": "Zürich", "type": "order", "priority": "6"}
STRAYS = pytest.mark.differs("strays from the JMS specification")


@pytest.mark.parametrize("selector, matches", [
    ("n > 5 AND urgent = true AND n BETWEEN 7 AND 8", True),
    ("city LIKE 'Z_r%' AND city IN ('Bern', 'Zürich') AND absent IS NULL", True),
    ("JMSType = 'order' AND JMSPriority = 6 AND JMSDeliveryMode = 'PERSISTENT'", True),
    ("n > 7 OR NOT (absent = 1)", False),
    pytest.param("7 / 2 = 3", True, marks=STRAYS),
    pytest.param("absent1 = absent2", False, marks=STRAYS),
    pytest.param("n <> absent", False, marks=STRAYS),
])
def test_a_selector_reads_headers_as_the_type_it_needs(
        stage: Stage, selector: str, matches: bool) -> None:
    selector = f"marker IS NOT NULL OR ({selector})"
    client = stage.connect().subscribe(TOPIC, headers={"selector": selector})
    client.send(TOPIC, "message", MESSAGE)
    assert len(client.drain(TOPIC)) == matches


def test_a_bad_selector_is_refused_and_the_connection_stays_open(stage: Stage) -> None:
    client = stage.connect()
    with pytest.raises(Refused):
        client.subscribe(TOPIC, headers={"selector": "n >"})
    assert client.subscribe(TOPIC, id="2").drain(TOPIC) == []


@pytest.mark.differs("fails the publisher")
def test_a_selector_that_cannot_be_evaluated_troubles_nobody(stage: Stage) -> None:
    troubled = stage.connect().subscribe(TOPIC, headers={"selector": "city * 2 > 1"})
    other = stage.connect().subscribe(TOPIC)
    stage.publish(TOPIC, ["message"], MESSAGE)
    assert texts(other.take(1)) == ["message"]
    assert troubled.has_nothing_more()


def test_offline_durables_get_exactly_their_matches_after_a_restart(stage: Stage) -> None:
    selectors = {colour: {"selector": f"colour = '{colour}'"} for colour in ["red", "blue"]}
    for colour, selector in selectors.items():
        stage.durable(colour, headers=selector).disconnect()
    for colour in ["red", "green", "blue", "red"]:
        stage.publish(TOPIC, [colour], {"colour": colour})
    stage.broker.restart()
    for colour, count in [("red", 2), ("blue", 1)]:
        subscriber = stage.durable(colour, headers=selectors[colour])
        assert texts(subscriber.drain(TOPIC, {"colour": colour})) == [colour] * count


@pytest.mark.differs("looks at only the first page of a queue")
def test_a_queue_s_only_match_is_found_behind_thousands(stage: Stage) -> None:
    stage.publish(QUEUE, numbers(1, 3000), {"persistent": "false"})
    stage.publish(QUEUE, ["needle"], {"persistent": "false", "wanted": "yes"})
    consumer = stage.connect().subscribe(QUEUE, headers={"selector": "wanted = 'yes'"})
    assert texts(consumer.take(1)) == ["needle"]


def test_no_local_leaves_out_the_connection_s_own_messages(stage: Stage) -> None:
    client = stage.connect().subscribe(TOPIC, headers={"activemq.noLocal": "true"})
    client.send(TOPIC, "own")
    stage.publish(TOPIC, ["foreign"])
    assert texts(client.take(1)) == ["foreign"]
