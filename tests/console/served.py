"""A broker whose HTTP side the tests can reach, also after a restart."""

import json
import re
from pathlib import Path
from typing import Any, Optional
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from brokers import LOOPBACK, PATIENCE_SECONDS, Restante


class Served(Restante):
    def __init__(self, directory: Path, config: str) -> None:
        super().__init__(directory, config)
        self.http = f"{LOOPBACK}:0"

    def command(self) -> list[str]:
        command = super().command()
        command[command.index("--http") + 1] = self.http
        return command

    def start(self) -> None:
        super().start()
        self.http = re.findall(r"listening for HTTP on (\S+)", self.log.read_text())[0]

    def api(self, method: str, path: str, body: Optional[object] = None, **query: str) -> Any:
        request = Request(
            f"http://{self.http}/api/v1/{path}?{urlencode(query)}", method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request, timeout=PATIENCE_SECONDS) as response:
            return json.load(response)
