"""Wildcards, composites, virtual topics, temporary destinations and queues."""

import pytest

from brokers import wait_until
from clients import PREFETCH, Client, Refused, numbers, texts
from stage import QUEUE, TOPIC, Stage


def test_a_wildcard_message_names_its_real_destination(stage: Stage) -> None:
    client = stage.connect().subscribe("/topic/eu.*.orders")
    for topic in ["eu.orders", "eu.fr.orders", "us.ny.orders", "eu.fr.orders.late"]:
        client.send(f"/topic/{topic}", topic)
    [message] = client.drain("/topic/eu.de.orders")
    assert message.headers["destination"] == "/topic/eu.fr.orders"


def test_a_name_without_a_prefix_is_a_queue(stage: Stage) -> None:
    stage.publish("jobs", ["bare"])
    assert texts(stage.drain_queue("/queue/jobs")) == ["bare"]


def test_a_composite_send_makes_a_copy_for_each_part(stage: Stage) -> None:
    subscriber = stage.connect().subscribe(TOPIC)
    stage.publish(f"{TOPIC},{QUEUE}", ["copy"])
    copies = subscriber.take(1) + stage.drain_queue()
    assert [copy.headers["destination"] for copy in copies] == [TOPIC, QUEUE]
    assert copies[0].headers["message-id"] == copies[1].headers["message-id"]


def test_a_composite_subscription_takes_from_each_part(stage: Stage) -> None:
    client = stage.connect().subscribe("/queue/a,/queue/b")
    client.send("/queue/a", "a")
    client.send("/queue/b", "b")
    assert sorted(texts(client.take(2))) == ["a", "b"]


def test_a_virtual_topic_fills_each_consumer_queue(stage: Stage) -> None:
    queues = [f"/queue/Consumer.{name}.VirtualTopic.orders" for name in ["billing", "audit"]]
    for queue in queues:
        stage.connect().subscribe(queue).disconnect()
    stage.publish("/topic/VirtualTopic.orders", ["order"])
    for queue in queues:
        [message] = stage.drain_queue(queue)
        assert message.headers["original-destination"] == "/topic/VirtualTopic.orders"


@pytest.mark.parametrize("kind", ["queue", "topic"])
def test_request_and_reply_through_a_temporary_alias(stage: Stage, kind: str) -> None:
    alias = f"/temp-{kind}/replies"
    server = stage.connect().subscribe(QUEUE)
    requesters = {name: stage.connect().subscribe(alias) for name in ["ada", "bob"]}
    for name, requester in requesters.items():
        requester.send(QUEUE, name, {"reply-to": alias})
    for request in server.take(2):
        assert request.headers["reply-to"].startswith(f"/remote-temp-{kind}/ID:")
        server.send(request.headers["reply-to"], b"hello " + request.body)
    for name, requester in requesters.items():
        reply = requester.next()
        assert (reply.body.decode(), reply.headers["destination"]) == (f"hello {name}", alias)


def test_a_temporary_destination_ends_with_its_connection(stage: Stage) -> None:
    server, requester = stage.connect().subscribe(QUEUE), stage.connect()
    requester.send(QUEUE, "request", {"reply-to": "/temp-queue/replies"})
    reply_to = server.next().headers["reply-to"]
    server.send(reply_to, "in time")
    requester.disconnect()
    with pytest.raises(Refused):
        wait_until(lambda: server.send(reply_to, "too late"))


def holdings(consumers: list[Client], total: int) -> list[list[str]]:
    wait_until(lambda: sum(consumer.messages.qsize() for consumer in consumers) >= total)
    return [texts(consumer.take(consumer.messages.qsize())) for consumer in consumers]


def test_competing_consumers_get_each_message_once(stage: Stage) -> None:
    consumers = [stage.connect().subscribe(QUEUE, "client", {PREFETCH: "5"}) for _ in range(2)]
    stage.publish(QUEUE, numbers(1, 10))
    first, second = holdings(consumers, 10)
    assert len(first) == 5 and sorted(first + second, key=int) == numbers(1, 10)


def test_an_exclusive_consumer_gets_everything_until_it_leaves(stage: Stage) -> None:
    active, standby = [
        stage.connect().subscribe(QUEUE, "client", {"activemq.exclusive": "true"})
        for _ in range(2)]
    stage.publish(QUEUE, numbers(1, 4))
    assert holdings([active, standby], 4) == [numbers(1, 4), []]
    active.disconnect()
    assert texts(standby.take(4)) == numbers(1, 4)


def test_a_consumer_of_higher_priority_is_served_first(stage: Stage) -> None:
    consumers = [stage.connect().subscribe(QUEUE, "client", {"activemq.priority": priority})
                 for priority in ["0", "5"]]
    stage.publish(QUEUE, numbers(1, 4))
    assert holdings(consumers, 4) == [[], numbers(1, 4)]


def test_a_group_stays_with_one_consumer(stage: Stage) -> None:
    consumers = [stage.connect().subscribe(QUEUE, "client") for _ in range(2)]
    publisher = stage.connect()
    for group in "abbaabab":
        publisher.send(QUEUE, group, {"JMSXGroupID": group})
    assert sorted(holdings(consumers, 8)) == [["a"] * 4, ["b"] * 4]


def test_a_browser_sees_the_queue_to_its_end_and_consumes_nothing(stage: Stage) -> None:
    stage.publish(QUEUE, numbers(1, 3))
    browser = stage.connect().subscribe(QUEUE, headers={"browser": "true"})
    assert texts(browser.take(3)) == numbers(1, 3)
    end = browser.next().headers
    assert (end["browser"], end["message-id"], end["subscription"]) == ("end", "0", "1")
    browser.unsubscribe()
    assert texts(stage.drain_queue()) == numbers(1, 3)
