"""The data directory, and what can be wrong with it."""

import fcntl
import os

import pytest

from brokers import PATIENCE_SECONDS, RESTANTE, wait_until
from commands import run
from stage import QUEUE, Stage

pytestmark = pytest.mark.restante_only("its own store")
BLOCK = 4096


def test_a_lock_on_the_lock_file_alone_keeps_a_second_broker_out(stage: Stage) -> None:
    """Between the hosts of a shared volume, the lock on a directory is not seen."""
    stage.broker.kill()
    with (stage.broker.directory / "data/lock").open("r+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "in use" in run(*stage.broker.command(), status=1)
    stage.broker.start()


def test_a_file_system_that_cannot_allocate_ahead_is_refused_by_name(stage: Stage) -> None:
    volume = stage.broker.directory / "volume"
    volume.mkdir()
    script = ('mount -t ramfs none "$1" && '
              'exec "$0" serve --data "$1/data" --listen 127.0.0.1:0 --http 127.0.0.1:0')
    assert "(ramfs)" in run(
        "unshare", "--map-root-user", "--mount", "sh", "-c", script, RESTANTE, volume, status=1)


def test_a_page_that_cannot_be_read_ends_the_broker_with_a_cause(stage: Stage) -> None:
    stage.publish(QUEUE, ["x" * 100_000] * 3)
    [segment] = (stage.broker.directory / "data").glob("*.seg")
    whole = segment.read_bytes()
    os.truncate(segment, BLOCK)
    with pytest.raises(OSError):
        stage.broker.api("GET", "queue/messages", name="jobs")
    assert stage.broker.process.wait(PATIENCE_SECONDS) == 1
    assert "cannot read or write a file in" in stage.broker.log.read_text()
    segment.write_bytes(whole)
    stage.broker.start()


def test_no_block_of_the_log_holds_both_copies_of_a_definition(stage: Stage) -> None:
    names = [f"client-{number:03}" for number in range(40)]
    for name in names:
        stage.durable(name).disconnect()
    [segment] = (stage.broker.directory / "data").glob("*.seg")

    def blocks(name):
        with segment.open("rb") as file:
            log = file.read(1 << 20)
        return {log.find(name.encode()) // BLOCK, log.rfind(name.encode()) // BLOCK}

    wait_until(lambda: all(len(blocks(name)) == 2 for name in names))
