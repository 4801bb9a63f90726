"""Local transactions across sends and acks."""

import pytest

from clients import Refused, numbers, texts
from stage import QUEUE, TOPIC, Stage

IN_WORK = {"transaction": "work"}


def test_sends_appear_at_commit_and_never_after_abort(stage: Stage) -> None:
    client = stage.connect().subscribe(QUEUE)
    for name in ["kept", "dropped"]:
        client.begin(name)
        client.send(QUEUE, name, {"transaction": name})
    assert client.drain(QUEUE) == []
    client.abort("dropped")
    client.commit("kept")
    assert texts(client.drain(QUEUE)) == ["kept"]


@pytest.mark.parametrize("commits", [True, False])
def test_an_ack_and_its_sends_survive_a_crash_together_or_not_at_all(
        stage: Stage, commits: bool) -> None:
    stage.durable().disconnect()
    stage.publish(QUEUE, ["request"])
    worker = stage.connect().subscribe(QUEUE, "client")
    worker.begin("work")
    worker.ack(worker.next(), "work")
    worker.send(TOPIC, "result", IN_WORK)
    if commits:
        worker.commit("work")
    stage.broker.crash_and_restart()
    found = texts(stage.drain_queue() + stage.durable().drain(TOPIC))
    assert found == ["result" if commits else "request"]


@pytest.mark.parametrize("version, mode", [
    ("1.0", "client"), ("1.1", "client-individual"), ("1.2", "client")])
def test_abort_redelivers_nothing_and_the_messages_can_be_acknowledged_again(
        stage: Stage, version: str, mode: str) -> None:
    stage.publish(QUEUE, numbers(1, 3))
    consumer = stage.connect(version=version).subscribe(QUEUE, mode)
    messages = consumer.take(3)
    for finish, count in [(consumer.abort, 3), (consumer.commit, 2)]:
        consumer.begin("work")
        for message in messages[:count]:
            consumer.ack(message, "work")
        finish("work")
    assert consumer.has_nothing_more()
    consumer.disconnect()
    assert texts(stage.drain_queue()) == ["3"]


def test_frames_behind_a_large_commit_keep_their_order(stage: Stage) -> None:
    bodies = [number.ljust(2000) for number in numbers(1, 3000)]
    client = stage.connect()
    client.begin("work")
    client.send_all(QUEUE, bodies, IN_WORK)
    client.stomp.commit("work", receipt="committed")
    client.stomp.send(QUEUE, "last", persistent="true", receipt="sent")
    assert [client.answer().headers["receipt-id"] for _ in range(2)] == ["committed", "sent"]
    assert texts(stage.drain_queue()) == bodies + ["last"]


def test_a_transaction_s_name_is_checked_and_local_to_its_connection(stage: Stage) -> None:
    owner, other = stage.connect(), stage.connect()
    owner.begin("work")
    for mistake in [lambda: owner.begin("work"), lambda: other.commit("work"),
                    lambda: other.abort("work"), lambda: other.send(QUEUE, "", IN_WORK)]:
        with pytest.raises(Refused):
            mistake()
    owner.commit("work")


@pytest.mark.parametrize("command, headers", [
    ("SEND", {"destination": "/remote-temp-queue/ID:gone:1"}),
    pytest.param("ACK", {"id": "1-1"}, marks=pytest.mark.differs("commits the rest"))])
def test_a_refusal_that_nobody_waited_for_fails_the_commit(
        stage: Stage, command: str, headers: dict[str, str]) -> None:
    client = stage.connect()
    client.begin("work")
    client.send(QUEUE, "half of the work", IN_WORK)
    client.stomp.send_frame(command, headers | IN_WORK)
    with pytest.raises(Refused):
        client.answer()
    with pytest.raises(Refused):
        client.commit("work")
    assert stage.drain_queue() == []


def test_a_refusal_with_a_receipt_leaves_the_choice_to_the_client(stage: Stage) -> None:
    client = stage.connect()
    client.begin("work")
    client.send(QUEUE, "enough", IN_WORK)
    with pytest.raises(Refused):
        client.request("ACK", {"id": "1-1"} | IN_WORK)
    client.commit("work")
    assert texts(stage.drain_queue()) == ["enough"]


def test_a_nack_cannot_be_part_of_a_transaction(stage: Stage) -> None:
    stage.publish(QUEUE, ["kept"])
    consumer = stage.connect().subscribe(QUEUE, "client")
    consumer.begin("work")
    with pytest.raises(Refused):
        consumer.nack(consumer.next(), "work")
