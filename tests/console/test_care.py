"""Routes, set-aside backlogs, single messages, the audit trail, and dialogs that tell the truth."""

import time

from clients import numbers, texts
from console import Console, eventually
from stage import QUEUE, TOPIC, Stage

LONGEST_GAP_SECONDS = 12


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


def test_a_map_s_numbers_are_sent_exactly(console: Console, stage: Stage) -> None:
    stage.broker.api("POST", "queues", {"name": "jobs"})
    console.open("queue?name=jobs")
    console.click("Send")
    console.click("Headers and more")
    console.confirm(
        "Send", {"Kind of body": "Map", "Body": '{"id":1234567890123456789,"price":10.0}'})
    [message] = stage.drain_queue()
    assert message.body == b'{"id":1234567890123456789,"price":10.0}'


def test_a_dialog_does_not_close_the_connection_that_took_its_number(
        console: Console, stage: Stage) -> None:
    stage.connect("before")
    [before] = stage.broker.api("GET", "connections")["items"]
    console.open(f"connection?id={before['id']}")
    console.click("Close")
    console.shows("before", within="dialog")
    stage.broker.crash_and_restart()
    after = stage.connect("after")
    assert stage.broker.api("GET", "connections")["items"][0]["id"] == before["id"]
    console.click("Close", within="dialog")
    eventually(lambda: console.text("dialog [role=alert]"))
    after.send(QUEUE, "still connected")


def test_a_durable_s_dialog_understands_a_prefix_and_says_that_it_creates_the_topic(
        console: Console, stage: Stage) -> None:
    console.open("subscribers")
    console.click("Create durable")
    console.shows("A topic that does not exist is created.", within="dialog")
    console.confirm("Create", {"Subscription name": "inbox", "Client ID": "app", "Topic": TOPIC})
    stage.publish(TOPIC, ["kept"])
    assert texts(stage.durable().take(1)) == ["kept"]


def test_a_chart_has_a_gap_where_the_broker_was_down(console: Console, stage: Stage) -> None:
    def lines() -> int:
        return console.script(
            "return document.querySelectorAll('[aria-label=Backlog] .line').length")

    stage.publish(QUEUE, ["first"])
    console.open()
    eventually(lambda: lines() == 1)
    stage.broker.kill()
    time.sleep(LONGEST_GAP_SECONDS + 1)
    stage.broker.start()
    eventually(lambda: lines() == 2)
