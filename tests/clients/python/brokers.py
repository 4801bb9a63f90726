"""Starts and stops the broker under test: Restante, or the reference that BROKER names."""

import getpass
import json
import os
import re
import socket
import subprocess
import time
from pathlib import Path
from typing import Any, Callable, Optional
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

LOOPBACK = "127.0.0.1"
BROKER = os.environ.get("BROKER", "restante")
IS_ACTIVEMQ = BROKER == "activemq"
START_SECONDS = 120
# Only a failing test waits this long, and on ActiveMQ some are meant to fail.
PATIENCE_SECONDS = 10 if IS_ACTIVEMQ else 30
CLIENTS = Path(__file__).resolve().parents[1]
RESTANTE = os.environ.get("RESTANTE_BIN", str(CLIENTS.parents[1] / "target/debug/restante"))


def wait_until(condition: Callable[[], object], seconds: float = PATIENCE_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


class Broker:
    """Keeps its port and its data across restarts."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.log = directory / "broker.log"
        self.port = 0
        self.process: Optional[subprocess.Popen[bytes]] = None

    def command(self) -> list[str]:
        raise NotImplementedError

    def is_ready(self) -> bool:
        raise NotImplementedError

    def start(self) -> None:
        with self.log.open("wb") as log:
            process = subprocess.Popen(self.command(), stdout=log, stderr=log)
        self.process = process
        wait_until(lambda: process.poll() is not None or self.is_ready(), START_SECONDS)
        assert self.is_running(), self.log.read_text()

    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def restart(self) -> None:
        assert self.process is not None
        self.process.terminate()
        self.process.wait(START_SECONDS)
        self.start()

    def crash_and_restart(self) -> None:
        self.kill()
        self.start()


class Restante(Broker):
    def __init__(self, directory: Path, config: str) -> None:
        super().__init__(directory)
        self.config = directory / "restante.toml"
        self.config.write_text(config)
        self.store = ["--data", str(directory / "data")]

    def url(self) -> str:
        return "http://" + re.findall(r"listening for HTTP on ([\d.:]+)", self.log.read_text())[0]

    def api(self, method: str, path: str, body: Optional[object] = None, **query: str) -> Any:
        request = Request(
            f"{self.url()}/api/v1/{path}?{urlencode(query)}", method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request, timeout=PATIENCE_SECONDS) as response:
            return json.load(response)

    def command(self) -> list[str]:
        return [
            RESTANTE, "serve", *self.store,
            "--listen", f"{LOOPBACK}:{self.port}", "--http", f"{LOOPBACK}:0",
            "--config", str(self.config),
        ]

    def is_ready(self) -> bool:
        ready = re.search(r"listening for clients on \S+:(\d+).*\bready\b",
                          self.log.read_text(), re.DOTALL)
        if ready:
            self.port = int(ready[1])
        return ready is not None


class Reference(Broker):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        with socket.create_server((LOOPBACK, 0)) as free:
            self.port = free.getsockname()[1]

    def is_ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0


class ActiveMq(Reference):
    def command(self) -> list[str]:
        return [str(CLIENTS / "activemq"), str(self.directory / "data"), str(self.port)]


class Mosquitto(Reference):
    def command(self) -> list[str]:
        config = self.directory / "mosquitto.conf"
        config.write_text(
            f"listener {self.port} {LOOPBACK}\nallow_anonymous true\nuser {getpass.getuser()}\n"
            f"persistence true\npersistence_location {self.directory}/\n")
        return ["/usr/sbin/mosquitto", "-c", str(config)]
