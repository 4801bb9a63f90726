"""With users defined, the console asks for a login and shows what that user may see."""

from base64 import b64encode
from hashlib import pbkdf2_hmac

import pytest

from console import Console
from stage import Stage

# One iteration keeps a debug build quick.
DIGEST = b64encode(pbkdf2_hmac("sha256", b"secret", b"salt", 1)).decode().rstrip("=")
HASH = f"$pbkdf2-sha256$i=1$c2FsdA${DIGEST}"
USERS = f"""
[[user]]
name = "chief"
password_hash = "{HASH}"
publish = [">"]
admin = [">"]

[[user]]
name = "clerk"
password_hash = "{HASH}"
admin = ["orders.>"]
"""


@pytest.mark.config(USERS)
def test_a_login_is_needed_and_decides_what_is_shown(console: Console, stage: Stage) -> None:
    chief = stage.connect(headers={"login": "chief", "passcode": "secret"})
    for queue in "orders.eu", "payroll":
        chief.send(f"/queue/{queue}", "hello")

    console.open("queues")
    console.fill({"User": "clerk", "Password": "wrong"})
    console.click("Log in", within="form")
    console.shows("password", within="form [role=alert]")
    assert not console.text("nav")

    console.find("input", "Password").clear()
    console.fill({"Password": "secret"})
    console.click("Log in", within="form")
    console.shows_rows("All queues", {"Name": "orders.eu"})
    console.shows("clerk", within=".session")
    assert "Connections" not in console.text("nav")
    console.click("Send")
    console.click("Send", within="dialog")
    console.shows("publish", within="dialog [role=alert]")
    console.open("queue?name=payroll")
    console.shows_exactly("h1", "Not allowed")
    console.go("Overview")
    console.shows_figures({"Pending": "1"})
    console.click("Log out")
    console.shows_exactly("h1", "Log in")
