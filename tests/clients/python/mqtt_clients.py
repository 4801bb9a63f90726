"""A Paho client that waits for its answers, and a bare socket for exact exchanges."""

import queue
import socket
from contextlib import suppress

import paho.mqtt.client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from brokers import LOOPBACK, PATIENCE_SECONDS

QUIET_SECONDS = 0.3


def properties(packet, **values):
    made = Properties(packet)
    for name, value in values.items():
        setattr(made, name, value)
    return made


class Device:
    def __init__(self, stage, client_id="", clean=True, version=paho.MQTTv5, will=None,
                 transport="tcp", **connect):
        self.messages, self.answers = queue.Queue(), queue.Queue()
        is_v5 = version == paho.MQTTv5
        self.paho = paho.Client(client_id, None if is_v5 else clean, protocol=version,
                                transport=transport, reconnect_on_failure=False)
        self.paho.on_message = lambda _client, _data, message: self.messages.put(message)
        self.paho.on_connect = self.paho.on_subscribe = self.paho.on_disconnect = (
            lambda _client, _data, *answer: self.answers.put(answer))
        if will:
            self.paho.will_set(**will)
        connect = ({} if clean else {"SessionExpiryInterval": 3600}) | connect
        v5 = {"clean_start": clean, "properties": properties(PacketTypes.CONNECT, **connect)}
        self.paho.connect(LOOPBACK, stage.broker.port, **(v5 if is_v5 else {}))
        self.paho.loop_start()
        stage.opened.append(self)
        flags, code, *_ = self.answer()
        assert code == 0
        self.was_resumed = bool(flags["session present"])

    def answer(self):
        return self.answers.get(timeout=PATIENCE_SECONDS)

    def subscribe(self, topic, qos=1, **options):
        self.paho.subscribe(topic, **(options if "options" in options else {"qos": qos, **options}))
        assert self.answer()[1][0] in (0, 1, 2)
        return self

    def publish(self, topic, bodies, qos=1, **options):
        for sent in [self.paho.publish(topic, body, qos, **options) for body in bodies]:
            sent.wait_for_publish(PATIENCE_SECONDS)
            assert sent.is_published()

    def next(self):
        return self.messages.get(timeout=PATIENCE_SECONDS)

    def take(self, count):
        return [self.next().payload.decode() for _ in range(count)]

    def is_quiet(self):
        try:
            self.messages.get(timeout=QUIET_SECONDS)
        except queue.Empty:
            return True
        return False

    def disconnect(self):
        self.paho.disconnect()
        self.paho.loop_stop()

    def drop(self):
        if wire := self.paho.socket():
            with suppress(OSError):
                getattr(wire, "_socket", wire).shutdown(socket.SHUT_RDWR)
        self.paho.loop_stop()


def text(value):
    return len(value).to_bytes(2, "big") + value.encode()


class Wire:
    """An MQTT 3.1.1 connection, whose packets are all shorter than 128 bytes."""

    def __init__(self, stage, client_id, clean=False, will=None):
        self.socket = socket.create_connection((LOOPBACK, stage.broker.port), PATIENCE_SECONDS)
        self.input = self.socket.makefile("rb")
        stage.opened.append(self)
        flags = bytes([clean << 1 | bool(will) << 2])
        last_words = b"".join(map(text, will or []))
        self.write(0x10, text("MQTT") + b"\x04" + flags + b"\0\0" + text(client_id) + last_words)
        assert self.read()[0] == 0x20

    def write(self, header, body=b""):
        self.socket.sendall(bytes([header, len(body)]) + body)

    def read(self):
        header, length = self.input.read(2)
        return header, self.input.read(length)

    def ask(self, header, body=b""):
        self.write(header, body)
        return self.read()

    def drop(self):
        self.input.close()
        self.socket.close()
