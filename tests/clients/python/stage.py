"""What a test works with: one broker, and the clients that it has connected."""

from typing import Optional, Union

from stomp.utils import Frame

from brokers import Broker
from clients import Client, Headers, Wire

TOPIC = "/topic/news"
QUEUE = "/queue/jobs"


class Stage:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.opened: list[Union[Client, Wire]] = []

    def connect(self, client_id: Optional[str] = None, headers: Optional[Headers] = None,
                version: str = "1.2") -> Client:
        client = Client(self.broker.port, version)
        self.opened.append(client)
        identity = {"client-id": client_id} if client_id else {}
        client.stomp.connect(headers=identity | (headers or {}))
        assert client.answer().cmd == "CONNECTED"
        return client

    def wire(self) -> Wire:
        wire = Wire(self.broker.port)
        self.opened.append(wire)
        return wire

    def durable(self, client_id: str = "app", destination: str = TOPIC, ack: str = "auto",
                headers: Optional[Headers] = None, version: str = "1.2") -> Client:
        """Creates or resumes the client's durable subscription `inbox`."""
        client = self.connect(client_id, version=version)
        return client.subscribe(destination, ack, headers, durable="inbox")

    def publish(self, destination: str, bodies: list[str],
                headers: Optional[Headers] = None) -> None:
        publisher = self.connect()
        publisher.send_all(destination, bodies, headers)
        publisher.disconnect()

    def drain_queue(self, queue: str = QUEUE) -> list[Frame]:
        """Consumes all that the queue holds."""
        client = self.connect().subscribe(queue)
        messages = client.drain(queue)
        client.disconnect()
        return messages

    def close(self) -> None:
        for connection in self.opened:
            connection.drop()
        self.broker.kill()
