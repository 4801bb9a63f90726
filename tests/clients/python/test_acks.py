"""Acknowledgements, redelivery and dead letters."""

import pytest

from clients import DEAD_LETTERS, PREFETCH, Refused, is_redelivered, numbers, texts
from stage import QUEUE, TOPIC, Stage


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])
def test_exactly_the_unacknowledged_messages_return_after_a_restart(
        stage: Stage, version: str) -> None:
    subscriber = stage.durable(ack="client-individual", headers={PREFETCH: "200"}, version=version)
    stage.publish(TOPIC, numbers(1, 100))
    for message in subscriber.take(100)[::-2]:
        subscriber.ack(message)
    subscriber.disconnect()
    stage.broker.restart()
    assert texts(stage.durable().drain(TOPIC)) == numbers(1, 100)[::2]


@pytest.mark.restante_only("ActiveMQ loses such an ack now and then")
def test_an_ack_with_a_receipt_survives_a_crash(stage: Stage) -> None:
    subscriber = stage.durable(ack="client")
    stage.publish(TOPIC, numbers(1, 3))
    subscriber.ack(subscriber.take(2)[-1])
    stage.broker.crash_and_restart()
    assert texts(stage.durable().drain(TOPIC)) == ["3"]


@pytest.mark.differs("flags no redelivery on a durable")
@pytest.mark.parametrize("ending", ["disconnect", "drop", "crash"])
def test_what_was_sent_and_not_acknowledged_returns_flagged(stage: Stage, ending: str) -> None:
    subscriber = stage.durable(ack="client", headers={PREFETCH: "1"})
    stage.publish(TOPIC, ["sent"])
    assert not is_redelivered(subscriber.next())
    if ending == "crash":
        stage.broker.crash_and_restart()
    else:
        getattr(subscriber, ending)()
    stage.publish(TOPIC, ["new"])
    assert [is_redelivered(message) for message in stage.durable().take(2)] == [True, False]


def test_the_prefetch_bounds_what_is_unacknowledged(stage: Stage) -> None:
    stage.publish(QUEUE, numbers(1, 4))
    consumer = stage.connect().subscribe(QUEUE, "client-individual", {PREFETCH: "2"})
    held = consumer.take(2)
    assert consumer.has_nothing_more()
    consumer.ack(held[1])
    assert texts(consumer.take(1)) == ["3"]
    assert consumer.has_nothing_more()


@pytest.mark.differs("accepts it and never delivers")
def test_a_prefetch_of_zero_is_refused(stage: Stage) -> None:
    with pytest.raises(Refused, match=PREFETCH):
        stage.connect().subscribe(QUEUE, "client", {PREFETCH: "0"})


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])
def test_a_client_cannot_acknowledge_another_s_message(stage: Stage, version: str) -> None:
    stage.publish(QUEUE, ["mine"])
    owner = stage.connect(version=version).subscribe(QUEUE, "client")
    message = owner.next()
    other = stage.connect(version=version).subscribe(TOPIC, "client")
    with pytest.raises(Refused):
        other.ack(message)
    assert other.has_nothing_more()
    owner.disconnect()
    assert texts(stage.drain_queue()) == ["mine"]


@pytest.mark.differs("delivers a repeated id only once")
@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_copies_with_one_id_are_acknowledged_one_by_one(stage: Stage, version: str) -> None:
    consumer = stage.durable(destination="/topic/*", ack="client-individual", version=version)
    stage.publish("/topic/a,/topic/b,/topic/c", ["copy"])
    copies = consumer.take(3)
    assert len({copy.headers["message-id"] for copy in copies}) == 1
    consumer.ack(copies[0])
    consumer.ack(copies[1])
    consumer.disconnect()
    [left] = stage.durable(destination="/topic/*").drain("/topic/a")
    assert left.headers["destination"] == copies[2].headers["destination"]


@pytest.mark.parametrize("version", ["1.1", "1.2"])
def test_a_nack_dead_letters_one_message_even_in_client_mode(stage: Stage, version: str) -> None:
    stage.publish(QUEUE, numbers(1, 3), {"colour": "red"})
    consumer = stage.connect(version=version).subscribe(QUEUE, "client")
    poison = consumer.take(3)[1]
    consumer.nack(poison)
    consumer.disconnect()
    assert texts(stage.drain_queue()) == ["1", "3"]
    [letter] = stage.drain_queue(DEAD_LETTERS)
    assert (letter.body, letter.headers["colour"]) == (b"2", "red")
    assert letter.headers["message-id"] == poison.headers["message-id"]
    assert letter.headers["original-destination"] == QUEUE


def test_there_is_no_nack_in_version_1_0(stage: Stage) -> None:
    stage.publish(QUEUE, ["kept"])
    consumer = stage.connect(version="1.0").subscribe(QUEUE, "client")
    with pytest.raises(Refused):
        consumer.request("NACK", {"message-id": consumer.next().headers["message-id"]})


@pytest.mark.differs("keeps one dead letter per message, and none of a non-persistent one")
@pytest.mark.parametrize("persistent", ["true", "false"])
def test_each_subscription_gets_its_own_dead_letter(stage: Stage, persistent: str) -> None:
    subscribers = [stage.durable(name, ack="client") for name in ["one", "two"]]
    stage.publish(TOPIC, ["poison"], {"persistent": persistent, "expires": "9000000000000"})
    for subscriber in subscribers:
        subscriber.nack(subscriber.next())
    names = ["RestanteClientId", "RestanteSubscription", "originalExpiration", "expires"]
    letters = stage.drain_queue(DEAD_LETTERS)
    assert [[letter.headers.get(name) for name in names] for letter in letters] == [
        ["one", "inbox", "9000000000000", "0"], ["two", "inbox", "9000000000000", "0"]]
    assert all("NACK" in letter.headers["dlqDeliveryFailureCause"] for letter in letters)


@pytest.mark.restante_only("a delivery limit")
@pytest.mark.config("[topic.news]\nmax_deliveries = 2")
def test_a_message_that_keeps_crashing_its_consumer_is_dead_lettered(stage: Stage) -> None:
    stage.durable().disconnect()
    stage.publish(TOPIC, ["fatal"])
    for _ in range(2):
        subscriber = stage.durable(ack="client")
        assert texts(subscriber.take(1)) == ["fatal"]
        subscriber.drop()
    assert stage.durable().drain(TOPIC) == []
    assert texts(stage.drain_queue(DEAD_LETTERS)) == ["fatal"]
