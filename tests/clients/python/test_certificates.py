"""Client certificates as a login, and the broker's own certificate across a reload."""

import signal
import ssl
import subprocess
from pathlib import Path
from typing import Iterator, Optional

import pytest

from brokers import LOOPBACK, Restante, wait_until
from clients import Wire
from stage import Stage

pytestmark = pytest.mark.restante_only("its own TLS settings")

CONNECT = b"CONNECT\naccept-version:1.2\n\n"
CONFIG = """
[tls]
certificate = "broker.crt"
key = "broker.key"
client_ca = "ours.crt"

[[user]]
name = "till"
certificate_subject = "CN=till"
publish = "jobs"
subscribe = "jobs"
"""


class TlsRestante(Restante):
    def command(self) -> list[str]:
        command = super().command()
        command[command.index("--listen") + 1] = f"ssl://{LOOPBACK}:{self.port}"
        return command


def issue(directory: Path, name: str, subject: str, authority: Optional[str] = None) -> None:
    """Writes NAME.crt and NAME.key. Without an authority, it makes one."""
    signed = ["-CA", f"{authority}.crt", "-CAkey", f"{authority}.key",
              "-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName=IP:{LOOPBACK}"]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
         "-nodes", "-subj", f"/CN={subject}", "-keyout", f"{name}.key", "-out", f"{name}.crt",
         *(signed if authority else [])], cwd=directory, check=True)


@pytest.fixture
def stage(tmp_path: Path) -> Iterator[Stage]:
    issue(tmp_path, "ours", "authority")
    issue(tmp_path, "broker", "first", "ours")
    issue(tmp_path, "till", "till", "ours")
    stage = Stage(TlsRestante(tmp_path, CONFIG))
    try:
        stage.broker.start()
        yield stage
        assert stage.broker.is_running(), "the broker died"
    finally:
        stage.close()


def showing(stage: Stage, name: Optional[str]) -> Wire:
    directory = stage.broker.directory
    context = ssl.create_default_context(cafile=directory / "ours.crt")
    if name:
        context.load_cert_chain(directory / f"{name}.crt", directory / f"{name}.key")
    wire = stage.wire()
    wire.socket = context.wrap_socket(wire.socket, server_hostname=LOOPBACK)
    return wire


def brokers_name(wire: Wire) -> str:
    return wire.socket.getpeercert()["subject"][0][0][1]


def test_a_certificate_logs_in_as_its_user(stage: Stage) -> None:
    till = showing(stage, "till").connect()
    assert till.ask(b"SEND\ndestination:/queue/jobs\nreceipt:1\n\none").cmd == "RECEIPT"
    message = till.ask(b"SUBSCRIBE\ndestination:/queue/jobs\nid:1\n\n")
    assert message.headers["JMSXUserID"] == "till"
    refusal = till.ask(b"SEND\ndestination:/queue/other\nreceipt:2\n\ntwo")
    assert 'user "till" may not publish' in refusal.headers["message"]


def test_a_certificate_from_another_authority_does_not_log_in(stage: Stage) -> None:
    # Both names are the same as ours, so that only the signature tells them apart.
    issue(stage.broker.directory, "theirs", "authority")
    issue(stage.broker.directory, "stranger", "till", "theirs")
    with pytest.raises((ssl.SSLError, ConnectionError)):
        showing(stage, "stranger").ask(CONNECT)
    assert showing(stage, "till").ask(CONNECT).cmd == "CONNECTED"


def test_no_certificate_or_that_of_no_user_does_not_log_in(stage: Stage) -> None:
    issue(stage.broker.directory, "nobody", "nobody", "ours")
    for name in None, "nobody":
        assert showing(stage, name).ask(CONNECT).cmd == "ERROR"


def test_a_reload_takes_up_a_renewed_certificate(stage: Stage) -> None:
    earlier = showing(stage, "till").connect()
    issue(stage.broker.directory, "broker", "renewed", "ours")
    assert brokers_name(showing(stage, "till")) == "first"
    stage.broker.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in stage.broker.log.read_text())
    assert brokers_name(showing(stage, "till").connect()) == "renewed"
    assert earlier.ask(b"SEND\ndestination:/queue/jobs\nreceipt:1\n\none").cmd == "RECEIPT"


@pytest.mark.parametrize("withdrawn", ["subject", "authority"])
def test_a_login_that_a_reload_withdraws_is_closed(stage: Stage, withdrawn) -> None:
    till = showing(stage, "till").connect()
    if withdrawn == "subject":
        stage.broker.config.write_text(CONFIG.replace("CN=till", "CN=other"))
    else:
        issue(stage.broker.directory, "ours", "successor")
    stage.broker.process.send_signal(signal.SIGHUP)
    assert till.read_bytes().startswith(b"ERROR")
