"""Durable subscriptions: going away, coming back, and who is who."""

import time

import pytest

from brokers import Restante, wait_until
from clients import Refused, numbers, texts
from stage import QUEUE, TOPIC, Stage


def test_a_plain_subscriber_misses_what_is_published_while_it_is_away(stage: Stage) -> None:
    subscriber = stage.connect().subscribe(TOPIC)
    stage.publish(TOPIC, numbers(1, 5))
    assert texts(subscriber.take(5)) == numbers(1, 5)
    subscriber.disconnect()
    stage.publish(TOPIC, numbers(6, 10))
    assert stage.connect().subscribe(TOPIC).drain(TOPIC) == []


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])
def test_a_durable_that_stops_at_five_gets_the_rest_and_then_live_traffic(
        stage: Stage, version: str) -> None:
    subscriber = stage.durable(ack="client", version=version)
    stage.publish(TOPIC, numbers(1, 10))
    subscriber.ack(subscriber.take(5)[-1])
    subscriber.disconnect()
    subscriber = stage.durable(version=version)
    stage.publish(TOPIC, ["11"])
    assert texts(subscriber.drain(TOPIC)) == numbers(6, 11)


def test_a_stopped_listener_holds_up_nobody_and_catches_up(stage: Stage) -> None:
    running, stopping = stage.durable("running"), stage.durable("stopping", ack="client")
    stage.publish(TOPIC, numbers(1, 5))
    stopping.ack(stopping.take(5)[-1])
    stopping.unsubscribe()
    stage.publish(TOPIC, numbers(6, 10))
    assert texts(running.take(10)) == numbers(1, 10)
    assert texts(stopping.subscribe(TOPIC, durable="inbox").drain(TOPIC)) == numbers(6, 10)


def test_registering_is_enough_and_survives_a_restart_while_empty(stage: Stage) -> None:
    stage.publish(TOPIC, ["before"])
    stage.durable().disconnect()
    stage.broker.crash_and_restart()
    stage.publish(TOPIC, ["after"])
    assert texts(stage.durable().drain(TOPIC)) == ["after"]


@pytest.mark.parametrize("restart", ["restart", "crash_and_restart"])
def test_a_backlog_survives_a_restart(stage: Stage, restart: str) -> None:
    stage.durable().disconnect()
    stage.publish(TOPIC, numbers(1, 300))
    getattr(stage.broker, restart)()
    assert texts(stage.durable().drain(TOPIC)) == numbers(1, 300)


@pytest.mark.restante_only("--memory")
def test_without_a_store_a_backlog_lasts_until_the_restart(stage: Stage) -> None:
    assert isinstance(stage.broker, Restante)
    stage.broker.store = ["--memory"]
    stage.broker.restart()
    stage.durable().disconnect()
    stage.publish(TOPIC, ["kept"])
    subscriber = stage.durable(ack="client")
    assert texts(subscriber.drain(TOPIC)) == ["kept"]
    stage.broker.restart()
    assert stage.durable().drain(TOPIC) == []


def test_a_message_that_expires_while_its_subscriber_is_away_is_not_delivered(
        stage: Stage) -> None:
    stage.durable().disconnect()
    now = int(time.time() * 1000)
    for body, expires in [("forever", 0), ("brief", now + 300), ("lasting", now + 3_600_000)]:
        stage.publish(TOPIC, [body], {"expires": str(expires)})
    wait_until(lambda: time.time() * 1000 > now + 350)
    assert texts(stage.durable().drain(TOPIC)) == ["forever", "lasting"]


def test_a_client_id_in_use_is_refused_and_its_holder_carries_on(stage: Stage) -> None:
    holder = stage.durable("app")
    second = stage.wire()
    error = second.ask(b"CONNECT\nclient-id:app\n\n")
    assert error.cmd == "ERROR" and "app" in error.headers["message"]
    assert second.is_hung_up()
    stage.publish(TOPIC, ["still mine"])
    assert texts(holder.take(1)) == ["still mine"]


def test_each_name_of_a_client_is_a_subscription_of_its_own(stage: Stage) -> None:
    client = stage.durable()
    client.subscribe(TOPIC, durable="other", id="2")
    stage.publish(TOPIC, ["twice"])
    assert sorted(message.headers["subscription"] for message in client.take(2)) == ["1", "2"]
    with pytest.raises(Refused):
        client.subscribe(TOPIC, durable="inbox", id="3")


@pytest.mark.differs("joins client ID and name with a colon")
def test_colons_do_not_merge_two_identities(stage: Stage) -> None:
    identities = [("a", "b:c"), ("a:b", "c")]
    for client_id, name in identities:
        stage.connect(client_id).subscribe(TOPIC, durable=name).disconnect()
    stage.publish(TOPIC, ["for both"])
    stage.broker.restart()
    for client_id, name in identities:
        client = stage.connect(client_id).subscribe(TOPIC, durable=name)
        assert texts(client.drain(TOPIC)) == ["for both"]


def test_a_queue_has_no_durables(stage: Stage) -> None:
    with pytest.raises(Refused):
        stage.durable(destination=QUEUE)


@pytest.mark.differs("accepts it under a generated client ID")
def test_a_durable_needs_a_client_id(stage: Stage) -> None:
    with pytest.raises(Refused, match="client.(id|ID)"):
        stage.connect().subscribe(TOPIC, durable="inbox")


@pytest.mark.differs("ignores the header and subscribes non-durably")
@pytest.mark.parametrize("header", ["activemq.subcriptionName", "durable-subscription-name"])
def test_other_spellings_name_the_same_durable(stage: Stage, header: str) -> None:
    stage.connect("app").subscribe(TOPIC, headers={header: "inbox"}).disconnect()
    stage.publish(TOPIC, ["kept"])
    assert texts(stage.durable().drain(TOPIC)) == ["kept"]


@pytest.mark.parametrize("version", [
    pytest.param("1.0", marks=pytest.mark.differs("takes the name for the client ID too")), "1.2"])
def test_only_an_offline_durable_can_be_deleted(stage: Stage, version: str) -> None:
    client = stage.durable(version=version)
    with pytest.raises(Refused):
        client.delete_durable("inbox")
    client.unsubscribe()
    stage.publish(TOPIC, ["discarded"])
    client.delete_durable("inbox")
    with pytest.raises(Refused):
        client.delete_durable("inbox")
    client.request("DISCONNECT", {})
    stage.broker.crash_and_restart()
    assert stage.durable().drain(TOPIC) == []


@pytest.mark.parametrize("destination, headers", [
    ("/topic/other", {}), (TOPIC, {"selector": "JMSPriority = 4"})])
def test_changing_a_durable_resets_it(
        stage: Stage, destination: str, headers: dict[str, str]) -> None:
    stage.durable().disconnect()
    stage.publish(TOPIC, ["discarded"])
    assert stage.durable(destination=destination, headers=headers).drain(destination) == []


@pytest.mark.differs("delivers the non-persistent ones first")
def test_a_backlog_of_mixed_persistence_keeps_publish_order(stage: Stage) -> None:
    stage.durable().disconnect()
    publisher = stage.connect()
    for number in range(1, 9):
        publisher.send(TOPIC, str(number), {"persistent": ["false", "true"][number % 2]})
    assert texts(stage.durable().take(8)) == numbers(1, 8)


@pytest.mark.differs("delivers topic by topic")
def test_a_wildcard_backlog_keeps_publish_order(stage: Stage) -> None:
    stage.durable(destination="/topic/news.>").disconnect()
    publisher = stage.connect()
    for number in range(1, 10):
        publisher.send(f"/topic/news.{number % 3}", str(number))
    stage.broker.restart()
    assert texts(stage.durable(destination="/topic/news.>").take(9)) == numbers(1, 9)


@pytest.mark.restante_only("ActiveMQ refuses such a client now and then")
def test_a_client_that_reconnects_without_a_pause_is_never_refused(stage: Stage) -> None:
    for _ in range(100):
        wire = stage.wire().connect(b"client-id:app\n")
        answer = wire.ask(b"SUBSCRIBE\ndestination:/topic/news\n"
                          b"activemq.subscriptionName:inbox\nreceipt:1\n\n")
        assert answer.cmd == "RECEIPT"
        wire.drop()


@pytest.mark.restante_only("limits that tell the subscriber")
@pytest.mark.config('[topic.news]\nmax_messages = 3\noverflow = "discard_oldest"')
def test_the_first_message_after_drops_says_how_many_were_missed(stage: Stage) -> None:
    stage.durable().disconnect()
    stage.publish(TOPIC, numbers(1, 10))
    messages = stage.durable().take(3)
    assert texts(messages) == numbers(8, 10)
    assert [message.headers.get("RestanteMissed") for message in messages] == ["7", None, None]
