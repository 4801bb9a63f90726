"""AMQP 1.0 with Qpid Proton, which also sends the links that Qpid JMS would."""

import socket
import time
import uuid

import pytest
from proton import (ConnectionException, Data, Delivery, Message, Terminus, Timeout, int32, symbol,
                    ulong)
from proton.reactor import (Container, Copy, DurableSubscription, LinkOption, ReceiverOption,
                            Selector)
from proton.utils import BlockingConnection, LinkDetached

from brokers import LOOPBACK, PATIENCE_SECONDS
from clients import numbers, texts
from stage import TOPIC, Stage

pytestmark = pytest.mark.restante_only("the reference runs without its AMQP connector")

NEWS = "topic://news"
JOBS = "queue://jobs"
QUIET_SECONDS = 0.3


def connect(stage, client_id=None, **options):
    container = Container()
    container.container_id = client_id or str(uuid.uuid4())
    return BlockingConnection(f"amqp://{LOOPBACK}:{stage.broker.port}", PATIENCE_SECONDS,
                              container, reconnect=False, **options)


def publish(stage, address, bodies, **fields):
    connection = connect(stage)
    sender = connection.create_sender(address)
    for body in bodies:
        sender.send(Message(body, durable=True, **fields))
    connection.close()


def take(receiver, count):
    bodies = []
    for _ in range(count):
        bodies.append(receiver.receive().body)
        receiver.accept()
    return bodies


def is_quiet(receiver):
    try:
        receiver.receive(QUIET_SECONDS)
    except Timeout:
        return True
    return False


def durable(connection, name="inbox", options=(), credit=10):
    return connection.create_receiver(NEWS, credit, name=name,
                                      options=[DurableSubscription(), *options])


class Capabilities(ReceiverOption):
    def __init__(self, *names):
        self.names = names

    def apply(self, receiver):
        data = receiver.source.capabilities
        data.put_array(False, Data.SYMBOL)
        data.enter()
        for name in self.names:
            data.put_symbol(name)
        data.exit()


class LookUp(LinkOption):
    def apply(self, link):
        link.source.type = Terminus.UNSPECIFIED


@pytest.mark.parametrize("sasl", [True, False])
def test_a_durable_gets_what_it_missed_across_a_crash(stage: Stage, sasl) -> None:
    subscriber = connect(stage, "app", sasl_enabled=sasl)
    receiver = durable(subscriber)
    publish(stage, NEWS, numbers(1, 10))
    assert take(receiver, 4) == numbers(1, 4)
    subscriber.close()
    publish(stage, NEWS, numbers(11, 15))
    stage.broker.crash_and_restart()
    receiver = durable(connect(stage, "app", sasl_enabled=sasl))
    assert take(receiver, 11) == numbers(5, 15)
    assert is_quiet(receiver)


def test_an_orderly_close_flags_nothing_that_was_only_prefetched(stage: Stage) -> None:
    publish(stage, JOBS, numbers(1, 3))
    connection = connect(stage)
    assert take(connection.create_receiver(JOBS, 10), 1) == ["1"]
    connection.close()
    message = connect(stage).create_receiver(JOBS).receive()
    assert (message.body, message.delivery_count) == ("2", 0)


def test_a_durable_moves_between_amqp_and_stomp(stage: Stage) -> None:
    connection = connect(stage, "app")
    durable(connection)
    connection.close()
    publish(stage, NEWS, numbers(1, 3))
    over_stomp = stage.durable()
    assert texts(over_stomp.take(3)) == numbers(1, 3)
    over_stomp.disconnect()
    stage.publish(TOPIC, ["four"])
    assert take(durable(connect(stage, "app")), 1) == ["four"]


def test_a_closing_detach_deletes_a_durable(stage: Stage) -> None:
    durable(connect(stage, "app")).close()
    assert stage.broker.api("GET", "durables")["items"] == []


def test_a_look_up_finds_a_durable_and_its_closing_detach_unsubscribes(stage: Stage) -> None:
    connection = connect(stage, "app")
    durable(connection)
    connection.close()
    connection = connect(stage, "app")
    found = connection.container.create_receiver(connection.conn, name="inbox", options=LookUp())
    connection.wait(lambda: found.remote_source.address)
    assert found.remote_source.address == NEWS
    found.close()
    connection.close()
    assert stage.broker.api("GET", "durables")["items"] == []


def test_a_global_shared_durable_has_one_backlog(stage: Stage) -> None:
    def member():
        connection = connect(stage)
        shared = Capabilities("topic", "shared", "global")
        return connection, durable(connection, "work|global", [shared], credit=0)

    member()[0].close()
    publish(stage, NEWS, numbers(1, 6))
    stage.broker.crash_and_restart()
    members = [member()[1], member()[1]]
    received = [take(members[turn % 2], 1)[0] for turn in range(6)]
    assert sorted(received) == numbers(1, 6)
    assert all(is_quiet(receiver) for receiver in members)


def test_a_second_link_to_an_unshared_durable_is_refused(stage: Stage) -> None:
    durable(connect(stage, "app"))
    with pytest.raises((LinkDetached, ConnectionException)):
        durable(connect(stage, "app"))


def test_a_selector_selects_and_a_bad_one_is_an_invalid_field(stage: Stage) -> None:
    connection = connect(stage)
    receiver = connection.create_receiver(NEWS, 10, options=Selector("size > 2"))
    for size in range(1, 5):
        publish(stage, NEWS, [str(size)], properties={"size": size})
    assert take(receiver, 2) == ["3", "4"]
    with pytest.raises(LinkDetached, match="amqp:invalid-field"):
        connection.create_receiver(NEWS, name="bad", options=Selector("size >"))


def test_each_outcome_has_its_true_delivery_count(stage: Stage) -> None:
    publish(stage, JOBS, ["job"])
    receiver = connect(stage).create_receiver(JOBS)
    assert receiver.receive().delivery_count == 0
    receiver.release(delivered=False)
    assert receiver.receive().delivery_count == 0
    receiver.fetcher.unsettled[0].local.failed = True
    receiver.settle(Delivery.MODIFIED)
    assert receiver.receive().delivery_count == 1
    receiver.reject()
    assert is_quiet(receiver)
    assert texts(stage.drain_queue("/queue/ActiveMQ.DLQ")) == ["job"]


def test_a_browser_consumes_nothing(stage: Stage) -> None:
    publish(stage, JOBS, numbers(1, 3))
    browser = connect(stage).create_receiver(JOBS, 10, options=Copy())
    assert [browser.receive().body for _ in range(3)] == numbers(1, 3)
    assert texts(stage.drain_queue()) == numbers(1, 3)


def test_a_drain_uses_up_the_credit_after_the_backlog(stage: Stage) -> None:
    publish(stage, JOBS, numbers(1, 3))
    connection = connect(stage)
    receiver = connection.create_receiver(JOBS, 0)
    receiver.link.drain(10)
    connection.wait(lambda: receiver.link.credit == 0)
    assert receiver.fetcher.has_message == 3


def test_a_reply_goes_through_the_anonymous_relay_to_a_temporary_queue(stage: Stage) -> None:
    replies = connect(stage).create_receiver(None, dynamic=True)
    publish(stage, JOBS, ["question"], reply_to=replies.link.remote_source.address)
    service = connect(stage)
    request = service.create_receiver(JOBS).receive()
    service.create_sender(None).send(Message("answer", address=request.reply_to))
    assert take(replies, 1) == ["answer"]


@pytest.mark.parametrize("body", [
    None, "text é", b"\x00\xff", ulong(7), [1, "two", None], {"nested": {symbol("key"): [1.5]}},
    "x" * 3_000_000], ids=lambda body: type(body).__name__)
def test_a_message_arrives_as_it_was_sent(stage: Stage, body) -> None:
    fields = {
        "id": uuid.uuid4(), "correlation_id": b"\x01\x02", "subject": "order", "priority": 7,
        "content_type": "application/x-order", "group_id": "eu", "group_sequence": 3,
        "properties": {"count": int32(5), "big": ulong(2 ** 63), "id": uuid.uuid4()},
        "annotations": {symbol("x-opt-colour"): symbol("red")},
    }
    publish(stage, JOBS, [body], **fields)
    stage.broker.crash_and_restart()
    message = connect(stage, max_frame_size=4096).create_receiver(JOBS).receive()
    assert (type(message.body), message.body) == (type(body), body)
    assert type(message.properties["big"]) is ulong
    assert message.annotations[symbol("x-opt-colour")] == "red"
    del fields["annotations"]
    assert {name: getattr(message, name) for name in fields} == fields


def test_a_delayed_message_waits_for_its_time(stage: Stage) -> None:
    due = int(time.time() * 1000) + 1000
    publish(stage, JOBS, ["later"], annotations={symbol("x-opt-delivery-time"): due})
    assert take(connect(stage).create_receiver(JOBS), 1) == ["later"]
    assert time.time() * 1000 >= due


class Transactor:
    def __init__(self, connection):
        self.connection = connection
        self.answers = []
        self.current = connection.container.declare_transaction(connection.conn, handler=self)
        connection.wait(lambda: self.answers)

    def note(self, event):
        self.answers.append(event.delivery.remote_state)

    on_transaction_declared = on_transaction_committed = on_transaction_aborted = note

    def finish(self, fail):
        self.current.discharge(fail)
        self.connection.wait(lambda: len(self.answers) == 2)


@pytest.mark.parametrize("fail", [False, True])
def test_a_transaction_takes_and_sends_all_or_nothing(stage: Stage, fail) -> None:
    publish(stage, JOBS, ["in"])
    connection = connect(stage)
    receiver = connection.create_receiver(JOBS)
    sender = connection.create_sender("queue://results")
    transactor = Transactor(connection)
    receiver.receive()
    transactor.current.accept(receiver.fetcher.unsettled.popleft())
    transactor.current.send(sender.link, Message("out", durable=True))
    transactor.finish(fail)
    if fail:
        assert receiver.receive().delivery_count == 1
    stage.broker.crash_and_restart()
    assert texts(stage.drain_queue()) == (["in"] if fail else [])
    assert texts(stage.drain_queue("/queue/results")) == ([] if fail else ["out"])


def test_a_malformed_frame_ends_only_its_own_connection(stage: Stage) -> None:
    receiver = connect(stage).create_receiver(JOBS)
    with socket.create_connection((LOOPBACK, stage.broker.port), PATIENCE_SECONDS) as wire:
        endless_list = b"\x00\x53\x10\xd0\xff\xff\xff\xff\xff\xff\xff\xff"
        wire.sendall(b"AMQP\x00\x01\x00\x00" + b"\x00\x00\x00\x14\x02\x00\x00\x00" + endless_list)
        assert b"amqp:decode-error" in wire.makefile("rb").read()
    publish(stage, JOBS, ["still here"])
    assert take(receiver, 1) == ["still here"]
