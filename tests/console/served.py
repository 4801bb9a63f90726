"""A broker whose HTTP side the tests can reach, also after a restart."""

import re
from pathlib import Path

from brokers import LOOPBACK, Restante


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
