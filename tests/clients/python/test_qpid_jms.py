"""The exchanges of Qpid JMS 2.10, frame by frame, since Debian does not package it.

Proton's links cannot carry capabilities or be settled once detached, so only its codec is used.
"""

import socket
import struct
import time
from collections import namedtuple

import pytest
from proton import UNDESCRIBED, Array, Data, Described, Message, byte, symbol, ubyte, uint, ulong

from brokers import LOOPBACK, PATIENCE_SECONDS
from clients import numbers, texts
from stage import QUEUE, TOPIC, Stage

pytestmark = pytest.mark.restante_only("the reference runs without its AMQP connector")

OPEN, BEGIN, ATTACH, FLOW, TRANSFER, DISPOSITION, DETACH, END, CLOSE = range(0x10, 0x19)
REJECTED, SOURCE, TARGET = 0x25, 0x28, 0x29
COORDINATOR, DECLARE, DISCHARGE, DECLARED, IN_TRANSACTION = range(0x30, 0x35)
MECHANISMS, INIT, OUTCOME, VALUE = 0x40, 0x41, 0x44, 0x77
NEWS, JOBS = "topic://news", "queue://jobs"
WINDOW = uint(2047)
GLOBAL = ("shared", "global")
FILTERS = {
    symbol("jms-selector"): Described(ulong(0x468C00000004), "size > 2"),
    symbol("no-local"): Described(ulong(0x468C00000003), "NoLocalFilter{}"),
}
# The password is `secret`.
CLERK = pytest.mark.config("""
[[user]]
name = "clerk"
password_hash = "$pbkdf2-sha256$i=1$c2FsdHNhbHQ$7q77FNs/69qVkPyRNSqXo6plaOX9a1Kyv7l1dRFK7ZE"
publish = "jobs"
""")
Frame = namedtuple("Frame", "code fields payload")
Link = namedtuple("Link", "handle terminus error")


def described(code, *fields):
    return Described(ulong(code), list(fields))


ACCEPTED, RELEASED, FAILED = described(0x24), described(0x26), described(0x27, True)
UNDELIVERABLE = described(0x27, True, True)


def encode(value):
    data = Data()
    data.put_object(value)
    return data.encode()


def symbols(*names):
    return Array(UNDESCRIBED, Data.SYMBOL, *map(symbol, names)) if names else None


def source(address, *capabilities, durable=False, browse=False, filters=None):
    return described(
        SOURCE, address, uint(2 if durable else 0), symbol("never" if durable else "link-detach"),
        uint(0), False, None, symbol("copy") if durable or browse else None, filters, FAILED,
        None, symbols(address.split(":")[0], *capabilities))


def condition(error):
    return error and error.value[0]


def refusal(state):
    assert state.descriptor == REJECTED
    return condition(state.value[0])


class Jms:
    """A connection. Channel 0 is its own session, and channel 1 the application's."""

    def __init__(self, stage, client_id, password=None):
        self.socket = socket.create_connection((LOOPBACK, stage.broker.port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        stage.opened.append(self)
        self.unread, self.handles, self.sent, self.received = [], 0, 0, 0
        self.counts = {}
        self.greet(b"AMQP\3\1\0\0")
        mechanism = symbol("PLAIN" if password else "ANONYMOUS")
        assert mechanism in self.read(MECHANISMS).fields[0].elements
        self.write(INIT, mechanism, password and b"\0clerk\0" + password, channel=0, kind=1)
        self.outcome = self.read(OUTCOME).fields[0]
        if self.outcome == 0:
            self.greet(b"AMQP\0\1\0\0")
            self.write(OPEN, client_id, "any.host", uint(1 << 20), None, uint(30_000), None, None,
                       None, symbols("sole-connection-for-container"), channel=0)
            fields = self.read(OPEN).fields
            self.offered, self.properties = fields[7].elements, fields[9]
            if "amqp:connection-establishment-failed" not in self.properties:
                for channel in 0, 1:
                    self.write(BEGIN, None, uint(0), WINDOW, WINDOW, channel=channel)
                    self.read(BEGIN)

    def greet(self, header):
        self.socket.sendall(header)
        assert self.input.read(8) == header

    def write(self, code, *fields, payload=b"", channel=1, kind=0):
        body = encode(described(code, *fields)) + payload
        self.socket.sendall(struct.pack(">IBBH", len(body) + 8, 2, kind, channel) + body)

    def read(self, code, is_wanted=lambda fields: True):
        """The first such frame. Others stay for later."""
        while True:
            for frame in self.unread:
                if frame.code == code and is_wanted(frame.fields):
                    self.unread.remove(frame)
                    return frame
            size, = struct.unpack(">I4x", self.input.read(8))
            if body := self.input.read(size - 8):
                data = Data()
                payload = body[data.decode(body):]
                value = data.get_object()
                self.received += value.descriptor == TRANSFER
                self.unread.append(Frame(value.descriptor, value.value + [None] * 14, payload))

    def attach(self, name, terminus, receives=True, settled=False, desired=(), channel=1):
        handle, self.handles = uint(self.handles), self.handles + 1
        termini = (terminus, described(TARGET)) if receives else (described(SOURCE), terminus)
        self.write(ATTACH, name, handle, receives, ubyte(settled), ubyte(0), *termini, None, False,
                   None if receives else uint(0), None, None, symbols(*desired), channel=channel)
        reply = self.read(ATTACH).fields
        assert (reply[0], reply[3], reply[4]) == (name, settled, 0)
        if terminus := reply[5 if receives else 6]:
            if not receives:
                assert self.read(FLOW, lambda flow: flow[4] == reply[1]).fields[6] > 0
            return Link(handle, terminus.value, None)
        _, closed, error, *_ = self.read(DETACH).fields
        assert closed
        self.write(DETACH, handle, True, channel=channel)
        return Link(handle, None, condition(error))

    def detach(self, link, closed, channel=1):
        self.write(DETACH, link.handle, closed, channel=channel)
        reply = self.read(DETACH).fields
        assert bool(reply[1]) == closed
        return condition(reply[2])

    def unsubscribe(self, name, *desired):
        link = self.attach(name, None, desired=desired, channel=0)
        return link.error or self.detach(link, True, channel=0)

    def drain(self, link, credit=1000):
        """What `receiveNoWait` would find, each with its delivery's `number`."""
        count = self.counts.get(link.handle, 0)
        self.write(FLOW, uint(self.received), WINDOW, uint(self.sent), WINDOW, link.handle,
                   uint(count), uint(credit), None, True)
        self.counts[link.handle] = count + credit
        assert self.read(FLOW, lambda flow: flow[8]).fields[5:7] == [count + credit, 0]
        messages = []
        while any(frame.code == TRANSFER for frame in self.unread):
            frame, message = self.read(TRANSFER), Message()
            message.decode(frame.payload)
            message.number, message.settled = frame.fields[1], frame.fields[4]
            messages.append(message)
        return messages

    def settle(self, message, state):
        self.write(DISPOSITION, True, message.number, message.number, True, state)

    def producer(self, address=None):
        return self.attach(f"qpid-jms:sender:{self.handles}", described(TARGET, address), False)

    def consumer(self, address=JOBS, **options):
        return self.attach(f"qpid-jms:receiver:{self.handles}", source(address, **options),
                           settled=options.get("browse", False))

    def coordinator(self):
        return self.attach("qpid-jms:coordinator",
                           described(COORDINATOR, symbols("amqp:local-transactions")), False)

    def transfer(self, link, payload, state=None):
        number, self.sent = uint(self.sent), self.sent + 1
        self.write(TRANSFER, link.handle, number, b"%d" % number, uint(0), False, False, None,
                   state, payload=payload)
        return number

    def state(self, number):
        fields = self.read(DISPOSITION, lambda it: it[1] <= number <= (it[2] or it[1])).fields
        assert fields[3], "the broker settles first"
        return fields[4]

    def send(self, link, body, state=None, durable=True, **fields):
        payload = Message(body, durable=durable, **fields).encode()
        return self.state(self.transfer(link, payload, state))

    def control(self, link, *command):
        return self.transfer(link, encode(Described(ulong(VALUE), described(*command))))

    def declared(self, number):
        state = self.state(number)
        assert state.descriptor == DECLARED and len(state.value[0]) <= 32
        return state.value[0]

    def close(self):
        self.write(CLOSE, channel=0)
        assert self.read(CLOSE).fields[0] is None

    def drop(self):
        self.input.close()
        self.socket.close()


def bodies(messages):
    return [message.body for message in messages]


def counted(messages):
    return [(message.body, message.delivery_count) for message in messages]


def backlogs(stage):
    return [durable["pending"] for durable in stage.broker.api("GET", "durables")["items"]]


def test_the_open_offers_what_the_client_depends_on(stage: Stage) -> None:
    jms = Jms(stage, "app")
    assert {"ANONYMOUS-RELAY", "DELAYED_DELIVERY", "SHARED-SUBS"} <= set(jms.offered)
    assert [jms.properties[f"{kind}-prefix"] for kind in ("topic", "queue")] == [
        "topic://", "queue://"]


def test_a_client_id_in_use_is_an_invalid_container_id(stage: Stage) -> None:
    Jms(stage, "app")
    second = Jms(stage, "app")
    assert "amqp:connection-establishment-failed" in second.properties
    name, _, info = second.read(CLOSE).fields[0].value
    assert (name, info) == ("amqp:invalid-field", {"invalid-field": "container-id"})
    assert type(info["invalid-field"]) is symbol


@CLERK
def test_a_bad_password_and_a_missing_right_are_security_errors(stage: Stage) -> None:
    assert Jms(stage, "app", b"wrong").outcome == 1
    jms = Jms(stage, "app", b"secret")
    assert jms.producer(NEWS).error == jms.consumer().error == "amqp:unauthorized-access"
    relay = jms.producer()
    assert refusal(jms.send(relay, "x", address=NEWS)) == "amqp:unauthorized-access"
    assert jms.send(relay, "x", address=JOBS, durable=False) == ACCEPTED
    forged = jms.send(relay, "x", address=JOBS, properties={"JMSXUserID": "root"})
    assert refusal(forged) == "amqp:unauthorized-access"


def test_a_detach_keeps_a_durable_and_a_look_up_gives_its_filters(stage: Stage) -> None:
    jms = Jms(stage, "app")
    durable = source(NEWS, durable=True, filters=FILTERS)
    link = jms.attach("s", durable)
    assert jms.attach("s|2", durable).error == "amqp:resource-locked"
    assert jms.detach(link, closed=False) is None
    jms.send(jms.producer(NEWS), "own", properties={"size": 3})
    other = Jms(stage, "other")
    for size in 2, 3:
        other.send(other.producer(NEWS), str(size), properties={"size": size})
    found = jms.attach("s", None)
    assert link.terminus[7] == found.terminus[7] == FILTERS
    assert bodies(jms.drain(found)) == ["3"]


def test_another_topic_resets_a_durable_only_while_it_is_idle(stage: Stage) -> None:
    jms = Jms(stage, "app")
    link = jms.attach("s", source(NEWS, "shared", durable=True))
    stage.publish(TOPIC, ["old"])
    changed = source("topic://sport", "shared", durable=True)
    assert jms.attach("s|2", changed).error == "amqp:resource-locked"
    jms.detach(link, closed=False)
    assert jms.attach("s", source(NEWS, durable=True)).error == "amqp:not-allowed"
    link = jms.attach("s", changed)
    stage.publish("/topic/sport", ["new"])
    assert bodies(jms.drain(link)) == ["new"]


@pytest.mark.parametrize("names, capabilities", [
    (["s", "s|2"], ["shared"]), (["s|global", "s|global2"], GLOBAL)], ids=["own", "global"])
def test_a_shared_durable_is_unsubscribed_once_its_links_have_left(
        stage: Stage, names, capabilities) -> None:
    jms = Jms(stage, "app")
    links = [jms.attach(name, source(NEWS, *capabilities, durable=True)) for name in names]
    stage.publish(TOPIC, numbers(1, 2))
    assert [bodies(jms.drain(link, 1)) for link in links] == [["1"], ["2"]]
    jms.detach(links[0], closed=False)
    remover, desired = (Jms(stage, "ID:2"), GLOBAL) if capabilities == GLOBAL else (jms, ())
    assert remover.unsubscribe(names[0], *desired) == "amqp:resource-locked"
    jms.detach(links[1], closed=False)
    assert backlogs(stage) == [2]
    assert remover.unsubscribe(names[0], *desired) is None
    assert backlogs(stage) == []
    assert remover.unsubscribe(names[0], *desired) == "amqp:not-found"


@pytest.mark.parametrize("name, capabilities", [
    ("s|volatile", ["shared"]), ("s|global-volatile", GLOBAL)], ids=["own", "global"])
def test_a_volatile_subscription_is_apart_from_the_durable_and_ends_with_its_last_link(
        stage: Stage, name, capabilities) -> None:
    first = Jms(stage, "app")
    second = Jms(stage, "ID:2") if capabilities == GLOBAL else first
    durable = first.attach("s", source(NEWS, *capabilities, durable=True))
    volatile = source(NEWS, *capabilities)
    members = [(first, first.attach(name + "1", volatile)),
               (second, second.attach(name + "2", volatile))]
    stage.publish(TOPIC, numbers(1, 3))
    assert [bodies(jms.drain(link, 1)) for jms, link in members] == [["1"], ["2"]]
    assert [jms.detach(link, closed=True) for jms, link in members] == [None, None]
    assert first.drain(first.attach(name + "1", volatile)) == []
    assert bodies(first.drain(durable)) == numbers(1, 3)


@pytest.mark.parametrize("kind", ["queue", "topic"])
def test_a_temporary_destination_lasts_as_long_as_its_sender(stage: Stage, kind) -> None:
    jms, service = Jms(stage, "app"), Jms(stage, "service")
    dynamic = described(TARGET, None, None, None, None, True, None, symbols(f"temporary-{kind}"))
    owner = jms.attach("qpid-jms:temp-creator", dynamic, False, channel=0)
    address = owner.terminus[0]
    link, relay = jms.consumer(address), service.producer()
    assert service.send(relay, "answer", address=address) == ACCEPTED
    assert bodies(jms.drain(link)) == ["answer"]
    jms.detach(link, closed=True)
    jms.detach(owner, closed=True, channel=0)
    assert refusal(service.send(relay, "late", address=address)) == "amqp:not-found"


def test_a_browser_is_settled_and_finds_the_end_by_a_drain(stage: Stage) -> None:
    stage.publish(QUEUE, numbers(1, 3))
    jms = Jms(stage, "app")
    messages = jms.drain(jms.consumer(browse=True))
    assert bodies(messages) == numbers(1, 3)
    assert all(message.settled for message in messages)
    assert texts(stage.drain_queue()) == numbers(1, 3)


def test_a_drain_answers_only_once_a_selector_has_passed_over_the_backlog(stage: Stage) -> None:
    stage.publish(QUEUE, numbers(1, 2000))
    jms = Jms(stage, "app")
    jms.send(jms.producer(JOBS), "last", properties={"size": 3})
    selector = {symbol("jms-selector"): FILTERS["jms-selector"]}
    link = jms.consumer(filters=selector)
    assert bodies(jms.drain(link, 1)) == ["last"]
    assert jms.drain(link, 1) == []


@pytest.mark.parametrize("way, count", [("detach", 0), ("end", 0), ("drop", 1)])
def test_only_what_was_shown_or_cut_off_counts_as_failed(stage: Stage, way, count) -> None:
    stage.publish(QUEUE, ["shown", "prefetched"])
    jms = Jms(stage, "app")
    link = jms.consumer()
    shown, prefetched = jms.drain(link)
    jms.settle(shown, FAILED)
    if way == "detach":
        jms.detach(link, closed=True)
        jms.settle(prefetched, RELEASED)
        jms.close()
    elif way == "end":
        jms.write(END)
        jms.read(END)
    else:
        jms.socket.shutdown(socket.SHUT_WR)
        jms.input.read()
    jms = Jms(stage, "next")
    assert counted(jms.drain(jms.consumer())) == [("shown", 1), ("prefetched", count)]


def test_what_is_undeliverable_here_is_kept_for_another_link(stage: Stage) -> None:
    stage.publish(QUEUE, ["job"])
    jms = Jms(stage, "app")
    link = jms.consumer()
    jms.settle(*jms.drain(link), UNDELIVERABLE)
    assert jms.drain(link) == []
    assert counted(jms.drain(jms.consumer())) == [("job", 1)]


def test_what_a_sole_subscriber_finds_undeliverable_is_a_dead_letter(stage: Stage) -> None:
    jms = Jms(stage, "app")
    link = jms.consumer(NEWS)
    stage.publish(TOPIC, ["news"])
    jms.settle(*jms.drain(link), UNDELIVERABLE)
    assert texts(stage.connect().subscribe("/queue/ActiveMQ.DLQ").take(1)) == ["news"]


def test_a_shutdown_is_a_forced_close(stage: Stage) -> None:
    jms = Jms(stage, "app")
    stage.broker.process.terminate()
    assert condition(jms.read(CLOSE).fields[0]) == "amqp:connection:forced"
    jms.drop()
    stage.broker.restart()


def test_a_rollback_redelivers_in_order_and_the_next_transaction_commits(stage: Stage) -> None:
    stage.publish(QUEUE, numbers(1, 3))
    jms = Jms(stage, "app")
    control, link, results = jms.coordinator(), jms.consumer(), jms.producer("queue://results")
    transaction = jms.declared(jms.control(control, DECLARE))
    shown, *prefetched = jms.drain(link)
    jms.settle(shown, described(IN_TRANSACTION, transaction, ACCEPTED))
    rollback = jms.control(control, DISCHARGE, transaction, True)
    declare = jms.control(control, DECLARE)
    assert jms.state(rollback) == ACCEPTED
    transaction = jms.declared(declare)
    for message in prefetched:
        jms.settle(message, RELEASED)
    again = jms.drain(link)
    assert counted(again) == [("1", 1), ("2", 0), ("3", 0)]
    accepted = described(IN_TRANSACTION, transaction, ACCEPTED)
    jms.settle(again[0], accepted)
    assert jms.send(results, "out", described(IN_TRANSACTION, transaction)) == accepted
    assert jms.state(jms.control(control, DISCHARGE, transaction, False)) == ACCEPTED
    stage.broker.crash_and_restart()
    assert texts(stage.drain_queue()) == ["2", "3"]
    assert texts(stage.drain_queue("/queue/results")) == ["out"]


def test_a_transaction_rolls_back_when_its_coordinator_leaves(stage: Stage) -> None:
    stage.publish(QUEUE, ["in"])
    jms = Jms(stage, "app")
    control, link = jms.coordinator(), jms.consumer()
    transaction = jms.declared(jms.control(control, DECLARE))
    jms.settle(*jms.drain(link), described(IN_TRANSACTION, transaction, ACCEPTED))
    jms.send(jms.producer(JOBS), "out", described(IN_TRANSACTION, transaction))
    jms.detach(control, closed=True)
    assert counted(jms.drain(link)) == [("in", 1)]


@pytest.mark.config("[queue.jobs]\nmax_messages = 1")
def test_a_full_queue_refuses_a_send_and_its_commit_is_not_in_doubt(stage: Stage) -> None:
    stage.publish(QUEUE, ["first"])
    jms = Jms(stage, "app")
    control, producer = jms.coordinator(), jms.producer(JOBS)
    assert refusal(jms.send(producer, "x")) == "amqp:resource-limit-exceeded"
    transaction = jms.declared(jms.control(control, DECLARE))
    jms.send(producer, "x", described(IN_TRANSACTION, transaction))
    commit = jms.state(jms.control(control, DISCHARGE, transaction, False))
    assert refusal(commit) != "amqp:transaction:rollback"


def test_the_delivery_time_is_passed_on(stage: Stage) -> None:
    jms = Jms(stage, "app")
    annotations = {symbol("x-opt-delivery-time"): int(time.time() * 1000) - 1}
    jms.send(jms.producer(JOBS), "due", annotations=annotations)
    assert [message.annotations for message in jms.drain(jms.consumer())] == [annotations]


def test_a_message_of_another_protocol_has_its_kinds_as_signed_bytes(stage: Stage) -> None:
    stage.publish(QUEUE, ["text"], {"reply-to": TOPIC, "type": "order", "JMSXGroupID": "eu"})
    jms = Jms(stage, "app")
    [message] = jms.drain(jms.consumer())
    assert message.annotations == {
        "x-opt-jms-msg-type": 5, "x-opt-jms-dest": 0, "x-opt-jms-reply-to": 1}
    assert {type(kind) for kind in message.annotations.values()} == {byte}
    assert (message.address, message.reply_to, message.subject, message.group_id) == (
        JOBS, NEWS, "order", "eu")


@pytest.mark.parametrize("sent, shown", [
    ("ID:1", "ID:1"), ("a", "ID:AMQP_NO_PREFIX:a"), (ulong(7), "ID:AMQP_ULONG:7"),
    (b"\xab", "ID:AMQP_BINARY:AB")])
def test_a_selector_sees_a_message_id_as_the_client_shows_it(stage: Stage, sent, shown) -> None:
    jms = Jms(stage, "app")
    jms.send(jms.producer(JOBS), "found", id=sent)
    selector = Described(ulong(0x468C00000004), f"JMSMessageID = '{shown}'")
    assert bodies(jms.drain(jms.consumer(filters={symbol("jms-selector"): selector}))) == ["found"]
