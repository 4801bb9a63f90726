"""The broker's own commands."""

import subprocess

from brokers import PATIENCE_SECONDS, RESTANTE


def run(*arguments, status=0, text=""):
    done = subprocess.run(arguments, input=text, capture_output=True, text=True,
                          timeout=PATIENCE_SECONDS)
    assert done.returncode == status, done
    return done.stdout + done.stderr


def admin(stage, *arguments, **options):
    return run(RESTANTE, "admin", "--url", stage.broker.url(), *arguments, **options)
