"""The stock stomp.py client made synchronous, and a bare socket for what it cannot send."""

import itertools
import socket
from queue import Queue
from typing import Callable, Iterable, Optional, Union

import stomp
from stomp.utils import Frame, parse_frame

from brokers import LOOPBACK, PATIENCE_SECONDS

Headers = dict[str, str]
CONNECTIONS = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}
DURABLE_NAME = "activemq.subscriptionName"
PREFETCH = "activemq.prefetchSize"
DEAD_LETTERS = "/queue/ActiveMQ.DLQ"
serial_numbers = itertools.count(1)


class Refused(Exception):
    """The broker answered with ERROR."""


class HungUp(Exception):
    """The broker closed the connection instead of answering."""


def texts(messages: Iterable[Frame]) -> list[str]:
    return [message.body.decode() for message in messages]


def numbers(first: int, last: int) -> list[str]:
    return [str(number) for number in range(first, last + 1)]


def is_redelivered(message: Frame) -> bool:
    return bool(message.headers.get("redelivered") == "true")


class Client(stomp.ConnectionListener):
    """Each request asks for a receipt and waits for it."""

    def __init__(self, port: int, version: str) -> None:
        self.version = version
        self.messages: Queue[Frame] = Queue()
        self.answers: Queue[Optional[Frame]] = Queue()
        self.stomp = CONNECTIONS[version](
            [(LOOPBACK, port)], prefer_localhost=False, try_loopback_connect=False,
            auto_decode=False, auto_content_length=False)
        self.stomp.set_listener("test", self)

    def on_message(self, frame: Frame) -> None:
        self.messages.put(frame)

    def on_receipt(self, frame: Frame) -> None:
        self.answers.put(frame)

    on_connected = on_error = on_receipt

    def on_disconnected(self) -> None:
        self.answers.put(None)

    def answer(self) -> Frame:
        frame = self.answers.get(timeout=PATIENCE_SECONDS)
        if frame is None:
            raise HungUp()
        if frame.cmd == "ERROR":
            raise Refused(frame.headers.get("message"))
        return frame

    def confirmed(self, request: Callable[..., object], *arguments: object,
                  **options: object) -> None:
        receipt = str(next(serial_numbers))
        request(*arguments, receipt=receipt, **options)
        assert self.answer().headers["receipt-id"] == receipt

    def request(self, command: str, headers: Headers) -> None:
        self.confirmed(lambda **receipt: self.stomp.send_frame(command, headers | receipt))

    def send(self, destination: str, body: Union[str, bytes],
             headers: Optional[Headers] = None) -> None:
        """Persistent, unless the headers say otherwise."""
        headers = {"persistent": "true"} | (headers or {})
        self.confirmed(self.stomp.send, destination, body, headers=headers)

    def send_all(self, destination: str, bodies: list[str],
                 headers: Optional[Headers] = None) -> None:
        """Waits only for the last receipt."""
        for body in bodies[:-1]:
            self.stomp.send(destination, body, headers={"persistent": "true"} | (headers or {}))
        self.send(destination, bodies[-1], headers)

    def subscribe(self, destination: str, ack: str = "auto", headers: Optional[Headers] = None,
                  durable: Optional[str] = None, id: str = "1") -> "Client":
        headers = (headers or {}) | ({DURABLE_NAME: durable} if durable else {})
        self.confirmed(self.stomp.subscribe, destination, id=id, ack=ack, headers=headers)
        return self

    def unsubscribe(self, id: str = "1") -> None:
        self.confirmed(self.stomp.unsubscribe, id=id)

    def delete_durable(self, name: str) -> None:
        self.confirmed(self.stomp.unsubscribe, id="1", headers={DURABLE_NAME: name})

    def naming(self, message: Frame) -> list[str]:
        """The arguments by which this version's ACK and NACK name a message."""
        names = {"1.0": ["message-id"], "1.1": ["message-id", "subscription"], "1.2": ["ack"]}
        return [message.headers[name] for name in names[self.version]]

    def ack(self, message: Frame, transaction: Optional[str] = None) -> None:
        self.confirmed(self.stomp.ack, *self.naming(message), transaction=transaction)

    def nack(self, message: Frame, transaction: Optional[str] = None) -> None:
        self.confirmed(self.stomp.nack, *self.naming(message), transaction=transaction)

    def begin(self, transaction: str) -> None:
        self.confirmed(self.stomp.begin, transaction)

    def commit(self, transaction: str) -> None:
        self.confirmed(self.stomp.commit, transaction)

    def abort(self, transaction: str) -> None:
        self.confirmed(self.stomp.abort, transaction)

    def next(self) -> Frame:
        return self.messages.get(timeout=PATIENCE_SECONDS)

    def take(self, count: int) -> list[Frame]:
        return [self.next() for _ in range(count)]

    def drain(self, destination: str, headers: Optional[Headers] = None) -> list[Frame]:
        """Everything that arrives ahead of a marker sent now, earlier markers left out."""
        marker = str(next(serial_numbers))
        self.send(destination, "marker", (headers or {}) | {"marker": marker})
        messages = []
        while (message := self.next()).headers.get("marker") != marker:
            if "marker" not in message.headers:
                messages.append(message)
        return messages

    def has_nothing_more(self) -> bool:
        """After two round trips, for when a marker could not get through either."""
        self.begin("round trip")
        self.abort("round trip")
        return self.messages.empty()

    def disconnect(self) -> None:
        self.request("DISCONNECT", {})
        self.drop()

    def drop(self) -> None:
        """Closes the socket without a word."""
        self.stomp.transport.disconnect_socket()


class Wire:
    """Reads only frames whose bodies hold no NUL."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection((LOOPBACK, port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.unread = b""

    def write(self, *frames: bytes) -> None:
        self.socket.sendall(b"".join(frame + b"\0" for frame in frames))

    def read_bytes(self) -> bytes:
        while b"\0" not in self.unread:
            arrived = self.socket.recv(1 << 16)
            if not arrived:
                raise HungUp()
            self.unread += arrived
        frame, self.unread = self.unread.split(b"\0", 1)
        return frame.lstrip(b"\n")

    def read(self) -> Frame:
        return parse_frame(self.read_bytes())

    def ask(self, frame: bytes) -> Frame:
        self.write(frame)
        return self.read()

    def connect(self, headers: bytes = b"accept-version:1.2\n") -> "Wire":
        assert self.ask(b"CONNECT\n" + headers + b"\n").cmd == "CONNECTED"
        return self

    def is_hung_up(self) -> bool:
        try:
            self.read()
        except (HungUp, ConnectionResetError):
            return True
        return False

    def drop(self) -> None:
        self.socket.close()
