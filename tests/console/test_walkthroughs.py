"""What operators do in ActiveMQ's and WebLogic's consoles, with a real subscriber attached."""

from clients import texts
from console import Console
from stage import TOPIC, Stage

INBOX = {"Client ID": "app", "Subscription": "inbox", "Destination": "news"}


def send_from_the_topic_list(console: Console, body: str) -> None:
    console.go("Topics")
    console.click("Send")
    console.confirm("Send", {"Body": body})


def test_a_durable_moves_between_active_and_offline(console: Console, stage: Stage) -> None:
    console.open("subscribers")
    console.shows("No durable has a consumer")
    application = stage.durable()
    console.shows_rows("Active durable", INBOX | {"Pending": "0", "Dequeued": "0"})

    send_from_the_topic_list(console, "first")
    assert texts(application.take(1)) == ["first"]
    console.shows_rows("All topics", {"Name": "news", "Consumers": "1", "Dequeued": "1"})
    console.go("Subscribers")
    console.shows_rows("Active durable", INBOX | {
        "Pending": "0", "Dispatched": "1", "Enqueued": "1", "Dequeued": "1"})

    application.disconnect()
    console.shows_rows("Offline durable", INBOX)
    console.shows_rows("Active durable")
    send_from_the_topic_list(console, "second")
    console.shows_rows("All topics", {"Consumers": "0", "Enqueued": "2", "Dequeued": "1"})
    console.go("Subscribers")
    console.shows_rows("Offline durable", INBOX | {"Pending": "1"})

    assert texts(stage.durable().take(1)) == ["second"]
    stage.connect("watcher").subscribe(TOPIC, headers={"selector": "urgent = 'yes'"})
    console.shows_rows("Active durable", INBOX | {"Pending": "0", "Dequeued": "2"})
    console.shows_rows("Offline durable")
    console.shows_rows("Non-durable", {"Client ID": "watcher", "Selector": "urgent = 'yes'"})


def test_a_durable_made_in_a_form_shows_messages_without_consuming_them(
        console: Console, stage: Stage) -> None:
    selector = "region = 'EU'"
    console.open("topics")
    console.click("Create topic")
    console.confirm("Create", {"Name": "news"})
    console.go("news")
    console.click("Create durable")
    console.confirm("Create", {
        "Subscription name": "inbox", "Client ID": "app", "Selector": selector,
        "No local: leave out what its own connection publishes": " "})
    console.go("inbox")
    console.shows_facts("Subscription", {"Topic": "news", "Selector": selector, "No local": "Yes"})
    console.shows_figures({"Pending": "0", "Size": "0 B"})

    stage.publish(TOPIC, ["elsewhere"], {"region": "US"})
    stage.publish(TOPIC, ["first", "second"], {"region": "EU", "correlation-id": "c-7"})
    durable = console.broker.api("GET", "durable", client_id="app", name="inbox")
    assert durable["pending_bytes"] > 0
    console.shows_figures({"Pending": "2", "Size": f"{durable['pending_bytes']} B"})
    console.click("Show messages")
    console.shows_rows("Messages", {"Body": "first"}, {"Body": "second"})
    console.go(console.text("tbody a"))
    console.shows_exactly("pre", "first")
    console.shows_facts("Headers", {"Destination": "topic://news", "Correlation ID": "c-7"})
    console.shows_facts("Properties", {"region": "EU"})

    application = stage.durable(headers={"selector": selector, "activemq.noLocal": "true"})
    assert texts(application.take(2)) == ["first", "second"]
