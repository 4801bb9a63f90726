"""Headers and bodies, and the ways to send them."""

import json
import time
from typing import Union

import pytest
from stomp.utils import Frame

from clients import Headers, Refused, numbers, texts
from stage import QUEUE, Stage

AS_MAP = {"transformation": "jms-map-json"}


def echo(stage: Stage, body: Union[str, bytes], headers: Headers, version: str = "1.2") -> Frame:
    client = stage.connect(version=version).subscribe(QUEUE)
    client.confirmed(client.stomp.send, QUEUE, body, headers=headers)
    message = client.next()
    client.disconnect()
    return message


def test_a_bare_send_is_non_persistent_text_of_priority_4(stage: Stage) -> None:
    headers = echo(stage, "text", {}).headers
    assert abs(int(headers.pop("timestamp")) / 1000 - time.time()) < 600
    assert headers.pop("message-id").startswith("ID:")
    assert headers == {"destination": QUEUE, "subscription": "1", "priority": "4", "expires": "0"}


@pytest.mark.parametrize("version", ["1.1", "1.2"])
def test_headers_and_unicode_arrive_intact(stage: Stage, version: str) -> None:
    sent = {
        "persistent": "true", "priority": "9", "expires": "9000000000000", "timestamp": "12",
        "correlation-id": "a:b", "type": "order", "reply-to": "/topic/answers",
        "content-type": "text/plain", "odd": " back\\slash:\nnew line ", "größe": "é😀",
    }
    message = echo(stage, "é😀\r\n", dict(sent), version)
    assert message.body.decode() == "é😀\r\n"
    assert {name: message.headers.get(name) for name in sent} == sent


def test_a_reply_to_without_a_prefix_stays_as_it_is(stage: Stage) -> None:
    assert echo(stage, "", {"reply-to": "back"}).headers["reply-to"] == "back"


def test_a_client_cannot_set_the_broker_s_headers(stage: Stage) -> None:
    forged = {name: "true" for name in ["message-id", "redelivered", "subscription", "JMSXUserID"]}
    headers = echo(stage, "", forged).headers
    assert [name for name in [*forged, "receipt"] if headers.get(name) == "true"] == []


@pytest.mark.differs("lets a property replace a header")
def test_a_property_never_replaces_a_header(stage: Stage) -> None:
    client = stage.connect().subscribe(QUEUE, "client")
    client.send(f"/topic/copies,{QUEUE}", "", {"ack": "stale", "original-destination": "stale"})
    message = client.next()
    assert "stale" not in message.headers.values()
    client.ack(message)


@pytest.mark.differs("does not pass the group on")
def test_the_group_is_passed_on(stage: Stage) -> None:
    headers = echo(stage, "", {"JMSXGroupID": "a", "JMSXGroupSeq": "2"}).headers
    assert (headers["JMSXGroupID"], headers["JMSXGroupSeq"]) == ("a", "2")


def test_content_length_makes_a_body_bytes(stage: Stage) -> None:
    message = echo(stage, bytes(range(256)), {"content-length": "256"})
    assert (message.body, message.headers["content-length"]) == (bytes(range(256)), "256")


def test_amq_msg_type_overrides_the_kind_of_body(stage: Stage) -> None:
    assert echo(stage, "abc", {"amq-msg-type": "bytes"}).headers["content-length"] == "3"
    text = echo(stage, "a\0c", {"amq-msg-type": "text", "content-length": "3"})
    assert (text.body, text.headers["amq-msg-type"]) == (b"a\0c", "text")


def test_text_in_another_encoding_arrives_unchanged(stage: Stage) -> None:
    assert echo(stage, "Zürich".encode("latin-1"), {}).body == b"Z\xfcrich"


def test_a_large_message_survives_a_crash(stage: Stage) -> None:
    body = bytes(range(1, 251)) * 20_000
    stage.connect().send(QUEUE, body, {"content-length": str(len(body))})
    stage.broker.crash_and_restart()
    assert stage.connect().subscribe(QUEUE).next().body == body


@pytest.mark.restante_only("maps as plain JSON")
def test_a_map_is_plain_json_both_ways(stage: Stage) -> None:
    sent = {"name": "é😀", "count": 7, "large": 2 ** 40, "nested": {"list": [1.5, True, None]}}
    message = echo(stage, json.dumps(sent), AS_MAP)
    assert json.loads(message.body) == sent
    assert message.headers["content-type"] == "application/json"
    with pytest.raises(Refused, match="jms-map-json"):
        stage.connect().send(QUEUE, "not JSON", AS_MAP)


@pytest.mark.restante_only("Debian's ActiveMQ lacks XStream on its class path")
def test_a_client_that_asks_for_a_transformation_gets_activemq_s_shape(stage: Stage) -> None:
    typed = {"map": {"entry": [{"string": "age", "int": 36}, {"string": ["name", "Ada"]}]}}
    client = stage.connect().subscribe(QUEUE, headers=AS_MAP)
    for sent in [typed, {"age": 36, "name": "Ada"}]:
        client.send(QUEUE, json.dumps(sent), AS_MAP)
        assert json.loads(client.next().body) == typed
    with pytest.raises(Refused, match="jms-object-xml"):
        client.subscribe(QUEUE, headers={"transformation": "jms-object-xml"}, id="2")


def test_a_delayed_message_waits_and_survives_a_crash(stage: Stage) -> None:
    sent_at = time.time()
    stage.publish(QUEUE, ["later"], {"AMQ_SCHEDULED_DELAY": "1500"})
    stage.broker.crash_and_restart()
    assert texts(stage.connect().subscribe(QUEUE).take(1)) == ["later"]
    # ActiveMQ rounds the time of sending down to the second.
    assert time.time() - sent_at >= 0.5


def test_a_repeat_is_delivered_as_often_as_it_says(stage: Stage) -> None:
    headers = {"AMQ_SCHEDULED_PERIOD": "100", "AMQ_SCHEDULED_REPEAT": "2"}
    stage.publish(QUEUE, ["again"], headers)
    assert texts(stage.connect().subscribe(QUEUE).take(3)) == ["again"] * 3


@pytest.mark.restante_only("its config file")
@pytest.mark.config("[queue.jobs]\npriorities = true")
def test_priorities_reorder_a_backlog_where_they_are_turned_on(stage: Stage) -> None:
    for priority in numbers(1, 3):
        stage.publish(QUEUE, [priority], {"priority": priority})
    assert texts(stage.connect().subscribe(QUEUE).take(3)) == ["3", "2", "1"]


@pytest.mark.restante_only("its config file")
@pytest.mark.config("[queue.jobs]\nmax_messages = 1")
def test_a_refused_send_leaves_the_connection_open(stage: Stage) -> None:
    client = stage.connect()
    client.send(QUEUE, "fits")
    with pytest.raises(Refused):
        client.send(QUEUE, "too many")
    assert texts(client.subscribe(QUEUE).take(1)) == ["fits"]
