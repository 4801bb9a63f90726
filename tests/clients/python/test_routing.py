"""Routes, blocked senders, redelivery by the broker, and jobs that repeat."""

import time

import pytest

from brokers import wait_until
from clients import Refused, numbers, texts
from stage import QUEUE, TOPIC, Stage

pytestmark = pytest.mark.restante_only("its own settings")


@pytest.mark.config("""
    [[route]]
    from = "topic://news"
    to = ["queue://jobs", "queue://copy.{name}"]
    [[route]]
    from = "queue://jobs"
    to = "topic://news"
    [queue."copy.>"]
    max_messages = 2""")
def test_routes_never_loop_and_are_atomic_with_the_publish(stage: Stage) -> None:
    stage.durable().disconnect()
    stage.publish(TOPIC, numbers(1, 2))
    with pytest.raises(Refused):
        stage.connect().send(TOPIC, "3")
    stage.broker.crash_and_restart()
    assert stage.broker.api("GET", "durables")["items"][0]["pending"] == 2
    assert stage.broker.api("GET", "queue", name="jobs")["pending"] == 2
    assert texts(stage.drain_queue("/queue/copy.news")) == numbers(1, 2)


@pytest.mark.config('[queue.jobs]\nmax_messages = 2\noverflow = "block"')
def test_a_blocked_sender_s_own_acks_make_room_for_it(stage: Stage) -> None:
    client = stage.connect().subscribe(QUEUE, "client-individual")
    for body in numbers(1, 6):
        client.stomp.send(QUEUE, body)
    for body in numbers(1, 6):
        message = client.next()
        assert texts([message]) == [body]
        assert stage.broker.api("GET", "queue", name="jobs")["pending"] <= 2
        client.stomp.ack(*client.naming(message))


@pytest.mark.config('[queue.jobs]\nmax_messages = 1\noverflow = "block"\nblock_timeout = "200ms"')
def test_a_blocked_send_is_refused_after_its_time(stage: Stage) -> None:
    stage.publish(QUEUE, ["1"])
    with pytest.raises(Refused):
        stage.connect().send(QUEUE, "2")
    assert texts(stage.drain_queue()) == ["1"]


@pytest.mark.config("""[topic.news]
    max_deliveries = 3
    redelivery_delay = "100ms"
    redelivery_backoff = 2
    dead_letter_queue = "dead.{client_id}.{subscription}" """)
def test_a_failed_message_comes_again_later_and_ends_in_the_durable_s_own_queue(
        stage: Stage) -> None:
    subscriber = stage.durable(ack="client-individual")
    stage.publish(TOPIC, ["poison"])
    start = time.monotonic()
    for _ in range(3):
        subscriber.nack(subscriber.next())
    assert time.monotonic() - start >= 0.29
    assert texts(stage.drain_queue("/queue/dead.app.inbox")) == ["poison"]


@pytest.mark.config('[queue.">"]\nremove_unused_after = "1s"')
def test_only_a_destination_that_is_empty_and_unused_is_removed(stage: Stage) -> None:
    stage.publish(QUEUE, ["kept"])
    stage.publish("/queue/empty", ["taken"])
    stage.drain_queue("/queue/empty")
    stage.connect().subscribe("/queue/watched")
    wait_until(lambda: [row["name"] for row in stage.broker.api("GET", "queues")["items"]]
               == ["jobs", "watched"])


def test_a_job_repeats_as_often_as_asked_across_a_crash(stage: Stage) -> None:
    stage.publish(QUEUE, ["tick"], {"AMQ_SCHEDULED_PERIOD": "100", "AMQ_SCHEDULED_REPEAT": "4"})
    stage.broker.crash_and_restart()
    consumer = stage.connect().subscribe(QUEUE)
    assert len({message.headers["message-id"] for message in consumer.take(5)}) == 5
    assert stage.broker.api("GET", "queue", name="jobs")["delayed"] == 0


@pytest.mark.config('[store]\nmax_messages = 10\noverflow = "discard_oldest"')
def test_delayed_messages_leave_room_in_a_store_that_discards(stage: Stage) -> None:
    stage.publish(QUEUE, numbers(1, 5))
    stage.publish("/queue/later", numbers(1, 5), {"AMQ_SCHEDULED_DELAY": "600000"})
    with pytest.raises(Refused, match="half of the store"):
        stage.connect().send("/queue/later", "6", {"AMQ_SCHEDULED_DELAY": "600000"})
    assert texts(stage.drain_queue()) == numbers(1, 5)


@pytest.mark.config("[queue.jobs]\nmax_messages = 1")
def test_a_repeating_job_does_not_keep_its_own_messages_out(stage: Stage) -> None:
    consumer = stage.connect().subscribe(QUEUE)
    stage.publish(QUEUE, ["again"], {"AMQ_SCHEDULED_PERIOD": "100", "AMQ_SCHEDULED_REPEAT": "2"})
    assert texts(consumer.take(3)) == ["again"] * 3


@pytest.mark.config('[queue.">"]\ntime_to_live = "200ms"\non_expiry = "dead_letter"')
def test_a_time_to_live_for_all_queues_spares_dead_letters(stage: Stage) -> None:
    stage.publish(QUEUE, ["late"])
    [letter] = stage.connect().subscribe("/queue/ActiveMQ.DLQ").take(1)
    assert letter.headers["expires"] == "0"


@pytest.mark.config('[queue.">"]\nremove_unused_after = "100ms"')
def test_an_unused_queue_with_settings_of_its_own_stays(stage: Stage) -> None:
    stage.broker.api("POST", "queues", {"name": "kept", "properties": {"max_messages": "5"}})
    stage.broker.api("POST", "queues", {"name": "unused"})
    wait_until(lambda: len(stage.broker.api("GET", "queues")["items"]) == 1)
    assert stage.broker.api("GET", "queue", name="kept")
