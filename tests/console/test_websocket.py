"""Another site's page uses the broker over WebSocket, with npm's clients."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any, Callable, Iterator

import pytest
from selenium.webdriver import Chrome

from brokers import LOOPBACK
from clients import numbers
from served import Served
from stage import TOPIC, Stage

PACKAGES = Path(__file__).with_name("node_modules")
# Each script attaches to the durable, acknowledges `count` messages, leaves, and gives the bodies.
STOMPJS = """
const [url, count, done] = arguments, bodies = [];
const client = new StompJs.Client({
  brokerURL: url, connectHeaders: { "client-id": "app" }, reconnectDelay: 0,
  onWebSocketError: () => done("refused"),
});
const leaveWhenDone = () => bodies.length === count && client.deactivate().then(() => done(bodies));
client.onConnect = () => {
  client.subscribe("/topic/news", (message) => {
    message.ack();
    bodies.push(message.body);
    leaveWhenDone();
  }, { "activemq.subscriptionName": "inbox", ack: "client-individual" });
  leaveWhenDone();
};
client.activate();
"""
RHEA = """
const [url, count, done] = arguments, bodies = [];
const container = rheaUmd.create_container({ id: "app" });
const connection = container.connect({
  connection_details: container.websocket_connect(WebSocket)(url, ["amqp"]), reconnect: false,
});
const leaveWhenDone = () => bodies.length === count && setTimeout(() => connection.close());
connection.on("connection_close", () => done(bodies));
connection.on("receiver_open", leaveWhenDone);
connection.on("message", ({ message }) => {
  bodies.push(message.body);
  leaveWhenDone();
});
connection.open_receiver({ name: "inbox", source: { address: "topic://news", durable: 2 } });
"""
BUNDLES = {STOMPJS: "@stomp/stompjs/bundles/stomp.umd.js", RHEA: "rhea/dist/rhea-umd.js"}
Visit = Callable[[str, int], Any]


@pytest.fixture
def site(tmp_path: Path) -> Iterator[str]:
    """The origin of an empty page."""
    (tmp_path / "index.html").write_text("<!doctype html>")
    handler = partial(SimpleHTTPRequestHandler, directory=str(tmp_path))
    with ThreadingHTTPServer((LOOPBACK, 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://{LOOPBACK}:{server.server_port}"
        server.shutdown()


@pytest.fixture
def visit(browser: Chrome, broker: Served, site: str) -> Iterator[Visit]:
    def visit(script: str, count: int) -> Any:
        browser.get(site)
        browser.execute_script((PACKAGES / BUNDLES[script]).read_text())
        return browser.execute_async_script(script, f"ws://{LOOPBACK}:{broker.port}/any", count)

    yield visit
    browser.get("about:blank")
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


@pytest.mark.parametrize("script", [STOMPJS, RHEA], ids=["stompjs", "rhea"])
def test_a_page_leaves_a_durable_returns_and_gets_what_it_missed(
        visit: Visit, site: str, broker: Served, stage: Stage, script: str) -> None:
    broker.config.write_text(f'websocket_origins = ["{site}"]')
    broker.restart()
    assert visit(script, 0) == []
    stage.publish(TOPIC, numbers(1, 5))
    assert visit(script, 5) == numbers(1, 5)
    stage.publish(TOPIC, numbers(6, 10))
    broker.crash_and_restart()
    assert visit(script, 5) == numbers(6, 10)


def test_a_site_that_the_config_does_not_name_is_refused(visit: Visit) -> None:
    assert visit(STOMPJS, 0) == "refused"
