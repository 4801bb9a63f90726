"""What the API shows of backlogs that real clients have made."""

import socket
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from brokers import LOOPBACK
from clients import numbers
from stage import QUEUE, TOPIC, Stage

pytestmark = pytest.mark.restante_only("its own API")


def test_a_body_of_20_mib_is_downloaded_whole(stage: Stage) -> None:
    body = b"0123456789abcdef" * (20 << 16)
    stage.connect().send(QUEUE, body)
    [message] = stage.broker.api("GET", "queue/messages", name="jobs")["items"]
    query = urlencode({"name": "jobs", "ref": message["ref"]})
    with build_opener(ProxyHandler({})).open(
            f"{stage.broker.url()}/api/v1/queue/message/body?{query}") as response:
        assert response.read() == body


def purged(stage, kind, **query):
    """Purges, and checks that the preview said the same."""
    preview = stage.broker.api("POST", f"{kind}/purge", dry_run="true", **query)
    assert stage.broker.api("POST", f"{kind}/purge", **query) == preview
    return preview["purged"], preview["retained"], preview["spared"]


def test_a_purge_s_preview_leaves_out_what_is_in_flight(stage: Stage) -> None:
    stage.publish(QUEUE, numbers(1, 3))
    stage.connect().subscribe(QUEUE, "client").take(3)
    assert purged(stage, "queue", name="jobs") == (0, 0, 3)


@pytest.mark.config('[topic.news]\nretain_for = "1day"')
def test_a_purge_s_preview_counts_what_is_only_retained(stage: Stage) -> None:
    stage.publish(TOPIC, numbers(1, 3))
    assert purged(stage, "topic", name="news") == (0, 3, 0)


@pytest.mark.parametrize("topics", ["/topic/news.>", "/topic/news.a,/topic/news.b"])
def test_a_topic_s_purge_counts_its_part_of_a_wider_durable(stage: Stage, topics: str) -> None:
    stage.durable(destination=topics).disconnect()
    stage.publish("/topic/news.a", numbers(1, 3))
    stage.publish("/topic/news.b", numbers(4, 5))
    assert purged(stage, "topic", name="news.a") == (3, 0, 0)
    assert purged(stage, "durable", client_id="app", name="inbox") == (2, 0, 0)


def test_the_overview_s_counters_do_not_fall_with_a_deleted_topic(stage: Stage) -> None:
    subscriber = stage.durable()
    stage.publish(TOPIC, numbers(1, 3))
    subscriber.take(3)
    subscriber.disconnect()
    stage.broker.api("DELETE", "topic", name="news")
    for _ in range(2):
        overview = stage.broker.api("GET", "overview")
        assert (overview["enqueued"], overview["dequeued"]) == (3, 3)
        stage.broker.crash_and_restart()


def test_a_broker_without_a_store_reports_no_disk_use(stage: Stage) -> None:
    stage.broker.store = ["--memory"]
    stage.broker.restart()
    overview = stage.broker.api("GET", "overview")
    assert (overview["persistent"], overview["disk_bytes"]) == (False, 0)


def test_the_overview_counts_what_waits_for_a_link_that_is_down(stage: Stage) -> None:
    with socket.socket() as absent_peer:
        absent_peer.bind((LOOPBACK, 0))
        stage.broker.config.write_text(
            'name = "a"\n[topic.news]\ndistributed = "replicated"\n'
            '[[peer]]\nname = "b"\naddress = "{}:{}"'.format(*absent_peer.getsockname()))
        stage.broker.restart()
        stage.publish(TOPIC, numbers(1, 500))
        assert stage.broker.api("GET", "overview")["pending"] == 500
