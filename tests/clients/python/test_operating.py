"""Reload, backup, the standby and the shell's hand on messages, with clients attached."""

import json
import signal
import socket
import subprocess
import threading
import urllib.error
import urllib.request

import pytest

from brokers import LOOPBACK, PATIENCE_SECONDS, RESTANTE, Restante, wait_until
from clients import HungUp, Refused, numbers, texts
from commands import admin, run
from stage import QUEUE, TOPIC, Stage

pytestmark = pytest.mark.restante_only("its own commands")


def test_a_reload_takes_up_a_good_file_and_nothing_of_a_bad_one(stage: Stage) -> None:
    sender, config = stage.connect(), stage.broker.config
    config.write_text('[queue.jobs]\nmax_messages = 1\nmax_bytes = "many"')
    assert "3" in run(RESTANTE, "serve", "--check", "--config", config, status=1)
    assert "nothing was changed" in admin(stage, "reload", status=1)
    sender.send_all(QUEUE, numbers(1, 2))
    config.write_text('sync = "1s"\n[queue.jobs]\nmax_messages = 2')
    assert admin(stage, "reload") == "Changed: destinations\nNeeds a restart: sync\n"
    with pytest.raises(Refused):
        sender.send(QUEUE, "3")
    config.write_text('[queue.jobs]\nmax_messages = 1\noverflow = "discard_oldest"')
    for _ in range(2):
        assert "would delete messages" in admin(stage, "reload")
    assert texts(stage.drain_queue()) == numbers(1, 2)


def test_a_revoked_right_reaches_an_open_connection(stage: Stage) -> None:
    password_hash = run(RESTANTE, "hash-password", text="secret\n").strip()
    (stage.broker.directory / "hash").write_text(password_hash)

    def reload(rights):
        stage.broker.config.write_text(
            f'[[group]]\nname = "tills"\n{rights}\n[[user]]\nname = "till"\ngroups = "tills"\n'
            'password_hash = { file = "hash" }')
        reloads = stage.broker.log.read_text().count("reloaded")
        stage.broker.process.send_signal(signal.SIGHUP)
        wait_until(lambda: stage.broker.log.read_text().count("reloaded") > reloads)

    reload('publish = "jobs"')
    sender = stage.connect(headers={"login": "till", "passcode": "secret"})
    sender.send(QUEUE, "allowed")
    reload('publish = "other"')
    with pytest.raises((Refused, HungUp)):
        sender.send(QUEUE, "refused")
    stage.broker.config.write_text("")
    stage.broker.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "the file has no users" in stage.broker.log.read_text())


def test_a_reloaded_rule_that_removes_a_durable_sets_its_backlog_aside(stage: Stage) -> None:
    stage.durable().disconnect()
    stage.publish(TOPIC, numbers(1, 5))
    stage.broker.config.write_text('[topic.">"]\nremove_offline_after = "1s"')
    admin(stage, "reload")
    wait_until(lambda: not stage.broker.api("GET", "durables")["items"])
    assert [row["pending"] for row in stage.broker.api("GET", "set-asides")["items"]] == [5]
    assert "destinations" in admin(stage, "show audit")


def test_a_backup_mends_its_damage_and_never_replaces_another_store(stage: Stage, tmp_path) -> None:
    stage.publish(QUEUE, ["x" * 1000] * 100)
    copy = tmp_path / "copy"
    for _ in range(2):
        run(RESTANTE, "backup", copy, "--url", stage.broker.url())
        assert run(RESTANTE + "-tools", "verify", copy) == "Sound.\n"
        with max(copy.glob("*.seg"), key=lambda path: path.stat().st_size).open("r+b") as segment:
            segment.seek(50_000)
            segment.write(b"damaged!")
    stage.broker.kill()
    (tmp_path / "other").mkdir()
    stage.broker = Restante(tmp_path / "other", "")
    stage.broker.start()
    assert "another store" in run(RESTANTE, "backup", copy, "--url", stage.broker.url(), status=1)


@pytest.mark.config('[queue.ring]\nmax_messages = 3\noverflow = "discard_oldest"')
def test_a_move_pushes_nothing_out_and_keeps_a_delay(stage: Stage, tmp_path) -> None:
    stage.publish(QUEUE, numbers(1, 5))
    stage.publish("/queue/later", ["later"], {"AMQ_SCHEDULED_DELAY": "600000"})
    admin(stage, text="create queue ring\ncreate queue copy")
    assert "Moved 3 messages, and skipped 2" in admin(
        stage, "move messages queue jobs all,queue=ring")
    assert texts(stage.drain_queue()) == ["4", "5"]
    exported = admin(stage, "export queue later")
    (tmp_path / "later").write_text(exported)
    admin(stage, f"import queue copy {tmp_path / 'later'}")
    admin(stage, "move messages queue later all,queue=copy")
    times = [json.loads(line)["deliver_at"]
             for line in (exported + admin(stage, "export queue copy")).splitlines()]
    assert times[0] and times == times[:1] * 3


def test_a_backup_under_load_holds_all_that_was_confirmed_before_it(stage: Stage, tmp_path) -> None:
    stage.durable().disconnect()
    copy = tmp_path / "restored"
    for first in 1, 501:
        stage.publish(TOPIC, numbers(first, first + 499))
        load = threading.Thread(target=stage.publish, args=(QUEUE, ["x" * 10_000] * 500))
        load.start()
        run(RESTANTE, "backup", copy / "data", "--url", stage.broker.url())
        load.join()
        assert run(RESTANTE + "-tools", "verify", copy / "data") == "Sound.\n"
    assert stage.broker.api("GET", "overview")["last_backup"]
    stage.broker.kill()
    stage.broker = Restante(copy, "")
    stage.broker.start()
    assert texts(stage.durable().take(1000)) == numbers(1, 1000)
    assert stage.broker.api("GET", "overview")["links_held"]
    admin(stage, "open links")
    assert not stage.broker.api("GET", "overview")["links_held"]


@pytest.mark.config("standby = true")
def test_a_standby_waits_and_takes_over_after_a_kill(stage: Stage, tmp_path) -> None:
    (tmp_path / "second").mkdir()
    first, second = stage.broker, Restante(tmp_path / "second", "standby = true")
    second.store = first.store
    with second.log.open("wb") as log:
        second.process = subprocess.Popen(second.command(), stdout=log, stderr=log)
    try:
        wait_until(lambda: "listening for HTTP" in second.log.read_text())
        assert urllib.request.urlopen(second.url() + "/livez").status == 200
        with pytest.raises(urllib.error.HTTPError, match="503"):
            urllib.request.urlopen(second.url() + "/readyz")
        stage.publish(QUEUE, numbers(1, 100))
        assert not second.is_ready()
        second.config.write_text("standby = true\n[queue.jobs]\nmax_messages = 100")
    finally:
        first.kill()
        stage.broker = second
    wait_until(second.is_ready)
    with pytest.raises(Refused):
        stage.connect().send(QUEUE, "over the limit that was set while it stood by")
    assert texts(stage.drain_queue()) == numbers(1, 100)


def test_single_messages_are_moved_and_deleted_and_the_audit_trail_says_so(stage: Stage) -> None:
    stage.durable().disconnect()
    for number in numbers(1, 4):
        stage.publish(TOPIC, [number], {"n": number})
    admin(stage, "create queue jobs")
    assert admin(stage, "move messages durable inbox selector=\"n = '2'\",queue=jobs") == (
        "Moved 1 message\n")
    first = json.loads(admin(stage, "--json", "browse durable inbox"))["items"][0]["ref"]
    admin(stage, f"delete messages durable inbox ref={first}")
    admin(stage, "copy messages queue jobs all,durable=app:inbox")
    admin(stage, "change durable inbox selector=\"n = '9'\"")
    stage.broker.crash_and_restart()
    assert "move messages of durable" in admin(stage, "show audit")
    assert "app:inbox" in admin(stage, "top")
    assert texts(stage.drain_queue()) == ["2"]
    assert texts(stage.durable(headers={"selector": "n = '9'"}).take(3)) == ["3", "4", "2"]


def test_an_export_is_imported_with_its_ids_and_types(stage: Stage, tmp_path) -> None:
    stage.broker.api("POST", "queue/messages", name="jobs", body={
        "body": {"id": 1234567890123456789, "price": 10.0}, "properties": {"n": 1, "on": True}})
    stage.publish(QUEUE, ["text"], {"correlation-id": "c"})
    exported = admin(stage, "export queue jobs")
    file = tmp_path / "jobs.jsonl"
    file.write_text("\ufeff" + exported.replace("\n", "\r\n\r\n") + "{broken")
    admin(stage, "create queue copy")
    assert "line 5" in admin(stage, f"import queue copy {file}", status=1)
    file.write_text(exported)
    assert admin(stage, f"import queue copy {file}") == "Imported 2 messages\n"

    def essence(lines):
        return [json.loads(line) | dict.fromkeys(["ref", "destination", "stored_at", "size"])
                for line in lines.splitlines()]

    assert essence(admin(stage, "export queue copy")) == essence(exported)


def test_a_backlog_that_was_reset_is_set_aside_and_can_be_restored(stage: Stage) -> None:
    stage.durable().disconnect()
    stage.publish(TOPIC, numbers(1, 3))
    stage.durable(headers={"selector": "n = '1'"}).disconnect()
    [row] = json.loads(admin(stage, "--json", "show set-asides"))["items"]
    admin(stage, f"restore set-aside {row['id']}")
    assert texts(stage.durable(headers={"selector": "n = '1'"}).take(3)) == numbers(1, 3)


def test_an_ems_script_runs_to_its_end(stage: Stage) -> None:
    stage.publish(QUEUE, ["kept"])
    script = """connect tcp://localhost:7222 admin
        echo on
        create queue jobs store=fast,secure,exclusive,maxRedelivery=5,redeliveryDelay=15sec
        create topic news global,failsafe,overflowPolicy=default
        addprop queue limited.> maxmsgs=1
        create bridge source=topic:news target=queue:jobs selector="n = '1'"
        create factory Orders generic url=tcp://7222
        create jndiname jms/jobs queue jobs
        create user billing "Billing" password=secret
        grant queue jobs user=billing send,receive
        create queue old.a
        delete all queues old.>
        Y
        purge all topics
        commit"""
    output = admin(stage, text=script)
    assert 'publish = ["queue://jobs"]' in output and "secret" not in output
    assert "1 of its lines" in admin(stage, "--ignore", text="bad\ncreate topic t", status=1)
    stage.broker.crash_and_restart()
    stage.publish(TOPIC, ["routed"], {"n": "1"})
    stage.publish(TOPIC, ["not routed"], {"n": "2"})
    assert texts(stage.drain_queue()) == ["kept", "routed"]
    stage.publish("/queue/limited.a", ["1"])
    with pytest.raises(Refused):
        stage.connect().send("/queue/limited.a", "2")
    assert stage.broker.api("GET", "topic", name="t")


def test_a_bare_carriage_return_in_a_script_is_named(stage: Stage) -> None:
    assert "carriage return" in admin(stage, text="# setup\rcreate queue a\r", status=1)


@pytest.mark.config('websocket_origins = "https://shop.example"')
@pytest.mark.parametrize("origin, status", [
    ("https://shop.example", 101), ("https://other.example", 403)])
def test_a_websocket_needs_an_origin_that_the_config_names(stage: Stage, origin, status) -> None:
    with socket.create_connection((LOOPBACK, stage.broker.port), PATIENCE_SECONDS) as wire:
        wire.sendall(
            f"GET / HTTP/1.1\r\nHost: {LOOPBACK}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            f"Origin: {origin}\r\nSec-WebSocket-Protocol: v12.stomp\r\n"
            f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {'A' * 22}==\r\n\r\n".encode())
        assert wire.recv(12) == f"HTTP/1.1 {status}".encode()


def test_a_change_of_policy_that_strands_a_backlog_is_logged(stage: Stage) -> None:
    stage.durable().disconnect()
    stage.publish(TOPIC, numbers(1, 3))
    stage.broker.config.write_text('[client.app]\nclient_id_policy = "unrestricted"')
    stage.broker.restart()
    assert "its 3 pending messages wait" in stage.broker.log.read_text()


def create_under_both_policies(stage):
    for unrestricted in False, True:
        stage.broker.api("POST", "durables", {
            "client_id": "ship", "name": "s", "topic": "news", "unrestricted": unrestricted})


def test_the_shell_deletes_one_of_two_namesakes_only_by_its_policy(stage: Stage) -> None:
    create_under_both_policies(stage)
    assert "ambiguous" in admin(stage, "delete", "durable", "ship:s", status=1)
    admin(stage, "delete", "durable", "ship:s@unrestricted")
    [left] = stage.broker.api("GET", "durables")["items"]
    assert not left["unrestricted"]


def test_the_shell_s_listing_tells_two_namesakes_apart(stage: Stage) -> None:
    create_under_both_policies(stage)
    _heading, first, second = admin(stage, "show", "durables").splitlines()
    assert first != second
