"""Each change that the console offers reaches the broker, and none before it is confirmed."""

import pytest
from selenium.webdriver import Keys

from clients import texts
from console import Console, eventually
from served import Served
from stage import QUEUE, TOPIC, Stage

INBOX = "durable?client_id=app&name=inbox"


def test_nothing_is_destroyed_until_it_is_confirmed(
        console: Console, stage: Stage, broker: Served) -> None:
    for name in "inbox", "other":
        broker.api("POST", "durables", {"client_id": "app", "name": name, "topic": "news"})
    client = stage.connect()
    client.send(TOPIC, "headline")
    client.send(QUEUE, "job")

    for address, title, verb, total, left in [
        ("queue?name=jobs", "jobs", "Purge", "pending", 2),
        ("queue?name=jobs", "jobs", "Delete", "queues", 0),
        (INBOX, "app:inbox", "Purge", "pending", 1),
        (INBOX, "app:inbox", "Delete", "durables", 1),
        ("topics", "Topics", "Purge", "pending", 0),
        ("topics", "Topics", "Delete", "topics", 0),
        ("connections", "Connections", "Close", "connections", 0),
    ]:
        console.open(address)
        console.shows_exactly("h1", title)
        console.click(verb)
        console.shows(verb, within="dialog")
        console.press(Keys.ENTER)
        console.shows_exactly("dialog", None)
        assert broker.api("GET", "overview")[total] == left + 1

        console.click(verb)
        console.confirm(verb)
        eventually(lambda: broker.api("GET", "overview")[total], lambda count: count == left)


def test_a_double_click_asks_once(console: Console, broker: Served) -> None:
    broker.api("POST", "queues", {"name": "jobs"})
    console.open("queue?name=jobs")
    console.script("arguments[0].click(); arguments[0].click()", console.find("button", "Edit"))
    assert console.script("return document.querySelectorAll('dialog[open]').length") == 1


def test_properties_are_set_and_removed_and_a_bad_one_keeps_the_form(
        console: Console, broker: Served) -> None:
    broker.api("POST", "queues", {"name": "jobs", "properties": {"max_messages": 5}})
    console.open("queue?name=jobs")
    console.shows_facts("Properties", {"max_messages": "5"})
    console.click("Edit")
    console.fill({"max_messages": Keys.END + Keys.BACKSPACE, "max_deliveries": "3x"})
    console.click("Save")
    console.shows("max_deliveries", within="dialog [role=alert]")
    console.confirm("Save", {"max_deliveries": Keys.BACKSPACE})
    assert broker.api("GET", "queue", name="jobs")["own_properties"] == {"max_deliveries": "3"}


def test_a_sent_message_has_its_headers_and_typed_properties(
        console: Console, broker: Served) -> None:
    broker.api("POST", "queues", {"name": "jobs"})
    console.open("queues")
    console.click("Send")
    console.click("Headers and more")
    console.confirm("Send", {
        "Body": "AAH/", "Kind of body": "Bytes", "Correlation ID": "c-7",
        "Properties": 'amount = 2.50\nurgent=true\nzip=007\n\nquoted="5"\nsum=a=b'})
    [message] = broker.api("GET", "queue/messages", name="jobs")["items"]
    assert message["properties"] == {
        "amount": 2.5, "urgent": True, "zip": "007", "quoted": "5", "sum": "a=b"}
    assert (message["correlation_id"], message["persistent"]) == ("c-7", True)
    assert (message["body"]["kind"], message["body"]["content"]) == ("bytes", "AAH/")


@pytest.mark.config('[topic.news]\nretain_for = "1day"')
def test_a_durable_is_paused_rewound_and_resumed(console: Console, stage: Stage) -> None:
    application = stage.durable()
    stage.publish(TOPIC, ["first"])
    application.take(1)
    console.open(INBOX)
    console.click("Pause")
    console.confirm("Pause")
    console.click("Rewind")
    console.click("Count")
    console.shows("This brings back 1 message.")
    console.confirm("Rewind")
    console.shows_figures({"Pending": "1", "In flight": "0"})
    assert application.has_nothing_more()
    console.click("Resume")
    console.confirm("Resume")
    assert texts(application.take(1)) == ["first"]


def test_dead_letters_are_traced_and_replayed(console: Console, stage: Stage) -> None:
    application = stage.durable(ack="client-individual")
    stage.publish(TOPIC, ["first", "second"])
    letters = application.take(2)
    for letter in letters:
        application.nack(letter)

    console.open("trace")
    console.fill({"Message ID": letters[0].headers["message-id"] + Keys.ENTER})
    console.shows_rows("topic://news", {
        "Subscription": "app:inbox", "Meaning": "It went to the dead letter queue."})

    console.open("dead-letters")
    console.shows_rows("Messages", *[{"Subscription": "app:inbox"}] * 2)
    for verb, body in ("Replay", "first"), ("Replay all", "second"):
        assert application.has_nothing_more()
        console.click(verb)
        console.confirm("Replay")
        assert texts(application.take(1)) == [body]
    console.shows("No dead letters")


def test_a_connection_s_page_names_its_client_until_it_is_closed(
        console: Console, stage: Stage, broker: Served) -> None:
    stage.connect("app").subscribe(QUEUE)
    [connection] = broker.api("GET", "connections")["items"]
    console.open("connections")
    console.go(connection["id"])
    console.shows_facts("Client", {"Client ID": "app", "Address": connection["peer"]})
    console.shows_rows("Consumers", {"Destination": "jobs"})
    console.click("Close")
    console.confirm("Close")
    console.shows_exactly("h1", "Connections")
