"""The connection and its frames, seen from a bare socket."""

import time

import pytest

from brokers import wait_until
from clients import texts
from stage import QUEUE, Stage

SUBSCRIBE = b"SUBSCRIBE\nid:1\ndestination:/queue/jobs\nreceipt:subscribed\n\n"
READS_ON = pytest.mark.differs("keeps the connection open")


def test_the_highest_common_version_wins(stage: Stage) -> None:
    for frame, version in [(b"CONNECT\n\n", "1.0"), (b"STOMP\naccept-version:1.0,1.1\n\n", "1.1"),
                           (b"CONNECT\r\naccept-version:1.2,2.0\r\n\r\n", "1.2")]:
        assert stage.wire().ask(frame).headers["version"] == version


def test_connected_names_the_client_id_without_escapes(stage: Stage) -> None:
    wire = stage.wire()
    wire.write(b"CONNECT\naccept-version:1.2\nclient-id:a:b\nheart-beat:20000,30000\n\n")
    lines = wire.read_bytes().split(b"\n")
    assert b"session:a:b" in lines and b"heart-beat:30000,20000" in lines


def test_a_subscription_s_receipt_precedes_its_first_message(stage: Stage) -> None:
    stage.publish(QUEUE, ["waiting"])
    wire = stage.wire().connect()
    assert [wire.ask(SUBSCRIBE).cmd, wire.read().cmd] == ["RECEIPT", "MESSAGE"]


def test_frames_may_arrive_byte_by_byte_and_repeat_headers(stage: Stage) -> None:
    wire = stage.wire().connect()
    for byte in b"\nSEND\r\ndestination:/queue/jobs\r\nn:1\r\nn:2\r\nreceipt:r\r\n\r\nslow\0":
        wire.socket.sendall(bytes([byte]))
    assert wire.read().cmd == "RECEIPT"
    [message] = stage.drain_queue()
    assert (message.body, message.headers["n"]) == (b"slow", "1")


def test_version_1_0_trims_values_and_needs_no_subscription_id(stage: Stage) -> None:
    wire = stage.wire().connect(b"")
    wire.write(b"SUBSCRIBE\ndestination: /queue/jobs\n\n",
               b"SEND\ndestination:/queue/jobs\nurl:  a:b \n\n")
    assert b"\nurl:a:b\n" in wire.read_bytes()
    assert wire.ask(b"UNSUBSCRIBE\ndestination:/queue/jobs\nreceipt:1\n\n").cmd == "RECEIPT"
    stage.publish(QUEUE, ["for another"])
    assert texts(stage.drain_queue()) == ["for another"]


@pytest.mark.differs("writes a line feed as it is")
def test_a_line_feed_in_a_value_adds_no_header_in_version_1_0(stage: Stage) -> None:
    stage.publish(QUEUE, [""], {"note": "x\nforged:true"})
    wire = stage.wire().connect(b"")
    wire.ask(SUBSCRIBE)
    assert b"\nforged:" not in wire.read_bytes()


@pytest.mark.parametrize("mistake", [
    b"SEND\n", b"SUBSCRIBE\ndestination:/queue/jobs\n", b"UNSUBSCRIBE\nid:unknown\n",
    b"ACK\nid:unknown\n", b"COMMIT\n",
    pytest.param(b"SEND\ndestination:/queue/jobs\npriority:high\n",
                 marks=pytest.mark.differs("hangs up without an ERROR")),
])
def test_a_refusal_names_its_receipt_and_leaves_the_connection_open(
        stage: Stage, mistake: bytes) -> None:
    wire = stage.wire().connect()
    wire.ask(SUBSCRIBE)
    error = wire.ask(mistake + b"receipt:7\n\n")
    assert (error.cmd, error.headers["receipt-id"]) == ("ERROR", "7")
    assert error.headers["message"] and error.headers["content-type"] == "text/plain"
    assert wire.ask(b"BEGIN\ntransaction:t\nreceipt:8\n\n").cmd == "RECEIPT"


@pytest.mark.parametrize("fault", [
    b"DANCE\n\n", b"SEND\ndestination:a\ncontent-length:1\n\nlonger",
    b"SEND\ndestination:a\ncontent-length:999999999\n\n",
    pytest.param(b"SEND\nno colon\n\n", marks=READS_ON),
    pytest.param(b"SEND\n" + b"a:b\n" * 1002 + b"\n", marks=READS_ON),
], ids=["command", "length", "size", "header", "count"])
def test_a_malformed_frame_ends_only_its_own_connection(stage: Stage, fault: bytes) -> None:
    bystander, wire = stage.connect().subscribe(QUEUE), stage.wire().connect()
    assert wire.ask(fault).cmd == "ERROR"
    assert wire.is_hung_up()
    assert bystander.drain(QUEUE) == []


@pytest.mark.parametrize("headers", [b"accept-version:2.0", b"heart-beat:often"])
def test_a_failed_connect_ends_the_connection(stage: Stage, headers: bytes) -> None:
    wire = stage.wire()
    assert wire.ask(b"CONNECT\n" + headers + b"\n\n").cmd == "ERROR"
    assert wire.is_hung_up()


@pytest.mark.restante_only("ActiveMQ's shared port takes only CONNECT for STOMP")
def test_nothing_is_accepted_before_connect(stage: Stage) -> None:
    wire = stage.wire()
    assert "CONNECT" in wire.ask(b"SEND\ndestination:/queue/jobs\n\nearly").headers["message"]
    assert wire.is_hung_up()
    assert stage.drain_queue() == []


@pytest.mark.restante_only("its config file")
@pytest.mark.config('[limits]\nmax_message_bytes = "1KB"')
def test_an_endless_body_is_refused_at_the_limit(stage: Stage) -> None:
    wire = stage.wire().connect()
    wire.socket.sendall(b"SEND\ndestination:/queue/jobs\n\n" + b"x" * 1025)
    assert "1024 bytes" in wire.read().headers["message"]


def test_the_broker_beats_when_asked_to(stage: Stage) -> None:
    wire = stage.wire().connect(b"accept-version:1.1\nheart-beat:0,100\n")
    assert [wire.socket.recv(1) for _ in range(3)] == [b"\n"] * 3


def test_a_client_that_beats_stays_and_a_standby_replaces_a_silent_one(stage: Stage) -> None:
    beating = stage.wire().connect(b"accept-version:1.2\nheart-beat:1500,0\n")
    stage.wire().connect(b"accept-version:1.2\nheart-beat:1500,0\nclient-id:silent\n")

    def beat_and_try_to_take_over() -> bool:
        beating.socket.sendall(b"\n")
        time.sleep(0.1)
        return bool(stage.wire().ask(b"CONNECT\nclient-id:silent\n\n").cmd == "CONNECTED")

    wait_until(beat_and_try_to_take_over)
    assert beating.ask(SUBSCRIBE).cmd == "RECEIPT"


# The hash is that of the password "passwd".
@pytest.mark.restante_only("its config file")
@pytest.mark.config("""
[[user]]
name = "ada"
password_hash = "$pbkdf2-sha256$i=1$c2FsdA$VawEblbjCJ/sFpHCJUS2BflBhSFt3gRl5oudV8INrLw"
publish = ["queue://jobs"]
""")
def test_frames_behind_a_login_wait_for_its_outcome(stage: Stage) -> None:
    send = b"SEND\ndestination:/queue/jobs\nreceipt:1\n\n"
    stranger, ada = stage.wire(), stage.wire()
    stranger.write(b"CONNECT\nlogin:ada\npasscode:wrong\n\n", send)
    assert stranger.read().cmd == "ERROR" and stranger.is_hung_up()
    ada.write(b"CONNECT\nlogin:ada\npasscode:passwd\n\n", send, SUBSCRIBE, send)
    assert [ada.read().cmd for _ in range(4)] == ["CONNECTED", "RECEIPT", "ERROR", "RECEIPT"]
