"""What clients send is shown exactly, and as text."""

from console import Console
from stage import QUEUE, Stage

MARKUP = "<img src=x onerror=alert(1)><b>&amp;\"'#a=1&b=%2F+\u202e/"


def assert_no_markup(console: Console) -> None:
    assert console.script("return document.querySelector('b, img[onerror]')") is None


def open_first_message(console: Console) -> None:
    console.shows("ID:", within="[aria-label=Messages]")
    console.go(console.text("[aria-label=Messages] tbody a"))


def test_names_headers_and_bodies_that_look_like_markup_stay_text(
        console: Console, stage: Stage) -> None:
    application = stage.connect(MARKUP).subscribe(f"/topic/{MARKUP}", "client", durable=MARKUP)
    application.send(f"/topic/{MARKUP}", MARKUP, {MARKUP: MARKUP, "correlation-id": MARKUP})
    pages = [
        ("", "Who holds the disk", "Holder", f"{MARKUP}:{MARKUP}active"),
        ("connections", "All connections", "Client ID", MARKUP),
        ("subscribers", "Active durable", "Subscription", MARKUP),
        ("topics", "All topics", "Name", MARKUP),
    ]
    for address, card, column, cell in pages:
        console.open(address)
        console.shows_rows(card, {column: cell})
        assert_no_markup(console)

    console.go(MARKUP)
    console.shows_exactly("h1", MARKUP)
    console.go(MARKUP)
    console.shows_rows("Messages", {"Body": MARKUP})
    console.click("Purge")
    console.shows(MARKUP, within="dialog")
    assert_no_markup(console)
    console.confirm("Cancel")

    open_first_message(console)
    console.shows_exactly("pre", MARKUP)
    console.shows_facts("Properties", {MARKUP: MARKUP})
    console.shows_facts("Headers", {"Correlation ID": MARKUP})
    assert_no_markup(console)


def test_a_body_is_shown_as_json_text_or_hex_and_long_numbers_keep_their_digits(
        console: Console) -> None:
    body = '{"é":[],"1":9007199254740993}'
    message = {"body": body, "properties": {"long": 9007199254740993}}
    console.broker.api("POST", "queue/messages", message, name="jobs")
    console.open("queue?name=jobs")
    open_first_message(console)
    console.shows_facts("Properties", {"long": "9007199254740993"})
    console.shows_exactly("pre", '{\n  "é": [],\n  "1": 9007199254740993\n}')
    console.click("Text")
    console.shows_exactly("pre", body)
    console.click("Hex")
    console.shows('00000000  7b 22 c3 a9 22 3a 5b 5d 2c 22 31 22 3a 39 30 30  {"..":[],"1":900\n')


def test_a_large_body_is_shown_in_part_and_says_so(console: Console, stage: Stage) -> None:
    stage.publish(QUEUE, ["x" * 300_000])
    console.open("queue?name=jobs")
    open_first_message(console)
    console.shows("These are the first 256 KiB")
    assert console.text("pre") == "x" * 256 * 1024
