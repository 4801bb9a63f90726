"""Routes, set-aside backlogs, single messages, the audit trail, and dialogs that tell the truth."""

from clients import numbers, texts
from console import Console
from stage import QUEUE, TOPIC, Stage


def test_a_route_is_created_and_the_audit_trail_has_it(console: Console, stage: Stage) -> None:
    console.open("routes")
    console.click("Create route")
    console.confirm("Create", {"From": "topic://news", "To": "queue://jobs"})
    stage.publish(TOPIC, ["copied"])
    console.shows_rows("All routes", {"From": "topic://news", "Copies": "1"})
    console.go("Audit")
    console.shows("create route")


def test_a_backlog_that_was_set_aside_is_restored(console: Console, stage: Stage) -> None:
    stage.durable().disconnect()
    stage.publish(TOPIC, numbers(1, 3))
    stage.durable(headers={"selector": "big"}).disconnect()
    console.open("set-asides")
    console.shows_rows("Set-aside backlogs", {"Backlog": "app:inbox", "Pending": "3"})
    console.click("Restore")
    console.confirm("Restore")
    assert texts(stage.durable(headers={"selector": "big"}).take(3)) == numbers(1, 3)


def test_matching_messages_are_moved(console: Console, stage: Stage) -> None:
    stage.publish(QUEUE, ["stays"])
    stage.publish(QUEUE, ["goes"], {"kind": "poison"})
    stage.broker.api("POST", "queues", {"name": "parked"})
    console.open("queue?name=jobs&selector=kind='poison'")
    console.click("Move matching")
    console.confirm("Go ahead", {"Name": "parked"})
    assert texts(stage.drain_queue("/queue/parked")) == ["goes"]
    assert texts(stage.drain_queue()) == ["stays"]


def test_a_purge_is_refused_if_much_has_arrived_since(console: Console, stage: Stage) -> None:
    stage.publish(QUEUE, ["first"])
    console.open("queue?name=jobs")
    console.click("Purge")
    console.shows("1 pending message", within="dialog")
    stage.publish(QUEUE, numbers(1, 50))
    console.click("Purge", within="dialog")
    console.shows("51", within="dialog [role=alert]")
    assert len(stage.drain_queue()) == 51


def test_saving_properties_leaves_another_s_change(console: Console, stage: Stage) -> None:
    stage.broker.api("POST", "queues", {"name": "jobs", "properties": {"max_messages": "3"}})
    console.open("queue?name=jobs")
    console.click("Edit")
    stage.broker.api("PATCH", "queue", {"properties": {"max_messages": "1000"}}, name="jobs")
    console.confirm("Save", {"max_deliveries": "5"})
    console.shows_facts("Properties", {"max_messages": "1000", "max_deliveries": "5"})


def test_numbers_are_sent_exactly(console: Console, stage: Stage) -> None:
    stage.broker.api("POST", "queues", {"name": "jobs"})
    console.open("queue?name=jobs")
    console.click("Send")
    console.confirm("Send", {"Properties": "id=1234567890123456789\nprice=10.0\ntiny=0.0000001"})
    [message] = stage.broker.api("GET", "queue/messages", name="jobs", exact="true")["items"]
    assert message["properties"]["id"] == 1234567890123456789
    assert message["property_types"] == {"id": "long", "price": "double", "tiny": "double"}
