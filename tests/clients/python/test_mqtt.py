"""MQTT. With BROKER=mosquitto these tests check their own expectations."""

import subprocess
import time

import paho.mqtt.client as paho
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.subscribeoptions import SubscribeOptions

from brokers import LOOPBACK, PATIENCE_SECONDS, wait_until
from clients import numbers, texts
from mqtt_clients import Device, Wire, properties, text
from stage import Stage

VERSIONS = [paho.MQTTv31, paho.MQTTv311, paho.MQTTv5]
LOSES_IN_A_CRASH = pytest.mark.restante_only("the reference keeps only its last snapshot")
PING, PONG = 0xC0, (0xD0, b"")


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("qos", [1, 2])
def test_a_session_resumes_without_subscribing(stage: Stage, version, qos) -> None:
    Device(stage, "meter", False, version).subscribe("sensors/#", qos).disconnect()
    Device(stage).publish("sensors/a", numbers(1, 50), qos)
    stage.broker.restart()
    device = Device(stage, "meter", False, version)
    assert device.was_resumed or version == paho.MQTTv31
    assert device.take(50) == numbers(1, 50)
    assert device.is_quiet()


@LOSES_IN_A_CRASH
def test_what_was_acknowledged_survives_a_crash(stage: Stage) -> None:
    Device(stage, "meter", False).subscribe("sensors/+").disconnect()
    Device(stage).publish("sensors/a", numbers(1, 50), retain=True)
    stage.broker.crash_and_restart()
    assert Device(stage, "meter", False).take(50) == numbers(1, 50)
    assert Device(stage).subscribe("sensors/a").take(1) == ["50"]


@LOSES_IN_A_CRASH
def test_a_qos_2_publish_that_is_repeated_after_a_crash_is_stored_once(stage: Stage) -> None:
    Device(stage, "meter", False).subscribe("a", 2).disconnect()
    packet = text("a") + b"\0\7once"
    assert Wire(stage, "sender").ask(0x34, packet) == (0x50, b"\0\7")
    stage.broker.crash_and_restart()
    sender = Wire(stage, "sender")
    assert sender.ask(0x3C, packet) == (0x50, b"\0\7")
    assert sender.ask(0x62, b"\0\7") == (0x70, b"\0\7")
    device = Device(stage, "meter", False)
    assert device.take(1) == ["once"]
    assert device.is_quiet()


@LOSES_IN_A_CRASH
def test_a_qos_2_delivery_goes_on_where_a_crash_stopped_it(stage: Stage) -> None:
    meter = Wire(stage, "meter")
    meter.ask(0x82, b"\0\1" + text("a") + b"\2")
    Device(stage).publish("a", ["once"], 2)
    header, packet = meter.read()
    packet_id = packet[3:5]
    assert header == 0x34
    stage.broker.crash_and_restart()
    meter = Wire(stage, "meter")
    assert meter.read() == (0x3C, packet)
    assert meter.ask(0x50, packet_id) == (0x62, packet_id)
    stage.broker.crash_and_restart()
    meter = Wire(stage, "meter")
    assert meter.read() == (0x62, packet_id)
    meter.write(0x70, packet_id)
    assert meter.ask(PING) == PONG


def test_a_clean_start_and_an_expiry_each_end_a_session(stage: Stage) -> None:
    Device(stage, "a", False).subscribe("t").disconnect()
    Device(stage, "b", False, SessionExpiryInterval=1).subscribe("t").disconnect()
    Device(stage).publish("t", ["gone"])
    time.sleep(3)
    for device in Device(stage, "a"), Device(stage, "b", False):
        assert not device.was_resumed
        assert device.is_quiet()


def test_a_changed_qos_keeps_the_backlog(stage: Stage) -> None:
    Device(stage, "meter", False).subscribe("t", 1).disconnect()
    Device(stage).publish("t", numbers(1, 5))
    assert Device(stage, "meter", False).subscribe("t", 2).take(5) == numbers(1, 5)


def test_a_takeover_closes_the_first_connection(stage: Stage) -> None:
    first = Wire(stage, "meter")
    assert Wire(stage, "meter").ask(PING) == PONG
    assert first.input.read() == b""


def test_retained_messages_are_replaced_removed_and_all_fed(stage: Stage) -> None:
    sender = Device(stage)
    for number in numbers(1, 200):
        sender.publish(f"state/{number}", ["old", number], retain=True)
    sender.publish("state/200", [""], retain=True)
    device = Device(stage).subscribe("state/#")
    messages = [device.next() for _ in range(199)]
    assert sorted(message.payload.decode() for message in messages) == sorted(numbers(1, 199))
    assert all(message.retain for message in messages)
    assert device.is_quiet()


def test_a_will_is_published_only_after_a_connection_is_lost(stage: Stage) -> None:
    watcher = Device(stage).subscribe("wills")
    Wire(stage, "polite", will=["wills", "polite"]).write(0xE0)
    Wire(stage, "lost", will=["wills", "lost"]).drop()
    assert watcher.take(1) == ["lost"]
    assert watcher.is_quiet()


def test_a_share_group_divides_the_messages(stage: Stage) -> None:
    members = [Device(stage).subscribe("$share/g/jobs") for _ in range(2)]
    Device(stage).publish("jobs", numbers(1, 20))
    wait_until(lambda: sum(member.messages.qsize() for member in members) == 20)
    shares = [member.take(member.messages.qsize()) for member in members]
    assert all(shares) and sorted(sum(shares, []), key=int) == numbers(1, 20)


def test_properties_and_subscription_identifiers_arrive(stage: Stage) -> None:
    identified = properties(PacketTypes.SUBSCRIBE, SubscriptionIdentifier=9)
    device = Device(stage).subscribe("t", properties=identified)
    sent = {"ResponseTopic": "re/ply", "CorrelationData": b"\0\xff", "ContentType": "text/csv",
            "PayloadFormatIndicator": 1, "UserProperty": [("k", "1"), ("a", "2"), ("k", "3")]}
    Device(stage).publish("t", ["x"], properties=properties(PacketTypes.PUBLISH, **sent))
    received = device.next().properties
    assert {name: getattr(received, name) for name in sent} == sent
    assert received.SubscriptionIdentifier == [9]


def test_no_local_keeps_a_client_its_own_messages(stage: Stage) -> None:
    device = Device(stage, "chat").subscribe("t", options=SubscribeOptions(1, noLocal=True))
    device.publish("t", ["own"])
    Device(stage).publish("t", ["other"])
    assert device.take(1) == ["other"]


def test_a_wildcard_leaves_out_topics_that_start_with_a_dollar(stage: Stage) -> None:
    device = Device(stage).subscribe("#")
    for topic in "$private/a", "public":
        Device(stage).publish(topic, [topic])
    assert device.take(1) == ["public"]


@pytest.mark.parametrize("topic", ["a.b/c", "a/*/>", "/a//", "a,b?c", " a / b ", "%2C", "é/€"])
def test_any_topic_name_arrives_as_it_was_sent(stage: Stage, topic) -> None:
    devices = [Device(stage).subscribe(written) for written in ("#", topic)]
    Device(stage).publish(topic, ["x"])
    assert [device.next().topic for device in devices] == [topic, topic]


@pytest.mark.restante_only("STOMP")
def test_devices_and_durables_of_other_protocols_share_topics(stage: Stage) -> None:
    stage.durable(destination="/topic/sensors.>").disconnect()
    device = Device(stage, "app").subscribe("orders/+")
    device.publish("sensors/a", ["21.5"])
    stage.publish("/topic/orders.eu", ["order"])
    message = device.next()
    assert (message.topic, message.payload) == ("orders/eu", b"order")
    device.disconnect()
    assert texts(stage.durable(destination="/topic/sensors.>").take(1)) == ["21.5"]


@pytest.mark.restante_only("WebSocket on the same port")
def test_mqtt_goes_over_websocket(stage: Stage) -> None:
    device = Device(stage, transport="websockets").subscribe("t")
    device.publish("t", ["x" * 100_000])
    assert device.take(1) == ["x" * 100_000]


def test_the_mosquitto_clients_keep_a_session(stage: Stage) -> None:
    def run(program, *arguments):
        return subprocess.run(
            [program, "-h", LOOPBACK, "-p", str(stage.broker.port), "-t", "t", "-q", "2",
             *arguments], check=True, stdout=subprocess.PIPE, timeout=PATIENCE_SECONDS).stdout

    run("mosquitto_sub", "-c", "-i", "meter", "-E")
    run("mosquitto_pub", "-m", "kept")
    assert run("mosquitto_sub", "-c", "-i", "meter", "-C", "1") == b"kept\n"


@pytest.mark.restante_only("the reference speaks no STOMP")
def test_a_session_resumes_after_another_protocol_has_visited_its_durable(stage: Stage) -> None:
    Device(stage, "meter", False).subscribe("t").disconnect()
    Device(stage).publish("t", ["kept"])
    visitor = stage.connect("meter").subscribe("/topic/t", "client", None, durable="mqtt:t")
    assert texts(visitor.take(1)) == ["kept"]
    visitor.disconnect()
    assert Device(stage, "meter", False).take(1) == ["kept"]


@LOSES_IN_A_CRASH
def test_retained_messages_at_qos_2_go_on_where_they_were(stage: Stage) -> None:
    for topic in "r/a", "r/b":
        Device(stage).publish(topic, ["x"], 2, retain=True)
    wire = Wire(stage, "meter")
    assert wire.ask(0x82, b"\0\1" + text("r/#") + b"\2")[0] == 0x90
    (_, first), (header, second) = wire.read(), wire.read()
    assert wire.ask(0x50, first[5:7]) == (0x62, first[5:7])
    wire.write(0x70, first[5:7])
    assert wire.ask(PING) == PONG
    stage.broker.crash_and_restart()
    wire = Wire(stage, "meter")
    assert wire.read() == (header | 0x08, second)
    assert wire.ask(0x50, second[5:7]) == (0x62, second[5:7])
    assert wire.ask(PING) == PONG


@pytest.mark.restante_only("its config file")
@pytest.mark.config('[store]\nmax_messages = 6\noverflow = "discard_oldest"')
def test_retained_messages_leave_room_in_a_store_that_discards(stage: Stage) -> None:
    Device(stage, "meter", False).subscribe("t").disconnect()
    for number in numbers(1, 20):
        Device(stage).publish(f"r/{number}", [number], retain=True)
    Device(stage).publish("t", numbers(1, 3))
    assert Device(stage, "meter", False).take(3) == numbers(1, 3)
    stage.broker.api("DELETE", "topic", name="r.1")
    assert Device(stage).subscribe("r/#").take(2) == ["2", "3"]


@pytest.mark.restante_only("its config file")
@pytest.mark.config("[store]\nmax_messages = 1")
def test_a_retained_message_can_be_replaced_in_a_store_at_its_limit(stage: Stage) -> None:
    Device(stage).publish("r", ["old", "new"], retain=True)
    assert Device(stage).subscribe("r").take(1) == ["new"]
