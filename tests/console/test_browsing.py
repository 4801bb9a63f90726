"""Finding one's way: links, keys, paging, updates, a narrow window, and a broker that is gone."""

from selenium.webdriver import Keys

from clients import numbers
from console import Console, eventually
from served import Served
from stage import QUEUE, Stage


def fill_queues(broker: Served, **depths: int) -> None:
    for name, count in depths.items():
        broker.api("POST", "queue/messages", {"body": name, "count": count}, name=name)


def shows_queues(console: Console, *names: str) -> None:
    console.shows_rows("All queues", *({"Name": name} for name in names))


def tab_to(console: Console, words: str) -> None:
    for _ in range(20):
        console.press(Keys.TAB)
        if console.focused() == words:
            return
    raise AssertionError(f"Tab never reaches {words}")


def test_a_link_keeps_the_search_and_the_order(console: Console, broker: Served) -> None:
    fill_queues(broker, mail=1, maps=2, jobs=3)
    console.open("queues")
    console.click("Pending")
    shows_queues(console, "jobs", "maps", "mail")
    console.fill({"Search": "MA"})
    shows_queues(console, "maps", "mail")
    console.go("mail")
    console.browser.back()
    shows_queues(console, "maps", "mail")

    link = console.browser.current_url
    console.browser.get("about:blank")
    console.browser.get(link)
    shows_queues(console, "maps", "mail")
    assert console.find("input", "Search").get_property("value") == "MA"

    for stale in "queue?name=gone", "constructor":
        console.open(stale)
        console.shows_exactly("h1", "Not found")
        console.go("Store")


def test_messages_are_paged_and_filtered(console: Console, stage: Stage) -> None:
    stage.publish(QUEUE, numbers(1, 26))
    stage.publish(QUEUE, ["urgent"], {"urgent": "yes"})
    console.open("queue?name=jobs")
    console.click("Next")
    console.shows_rows("Messages", {"Body": "26"}, {"Body": "urgent"})
    console.browser.refresh()
    console.click("Previous")
    console.shows_rows("Messages", *({"Body": body} for body in numbers(1, 25)))
    console.click("Show messages")
    console.press("urgent =", Keys.ENTER)
    console.shows("Invalid selector")
    console.press("'yes'", Keys.ENTER)
    console.shows_rows("Messages", {"Body": "urgent"})


def test_the_keyboard_is_enough(console: Console, broker: Served) -> None:
    fill_queues(broker, mail=1)
    console.open()
    console.shows_exactly("h1", "Overview")
    tab_to(console, "Queues")
    console.press(Keys.ENTER)
    shows_queues(console, "mail")
    tab_to(console, "Create queue")
    console.press(Keys.ENTER, "jobs", Keys.ENTER)
    shows_queues(console, "jobs", "mail")
    assert console.focused() == "Create queue"

    console.press("/", "mai")
    shows_queues(console, "mail")
    tab_to(console, "Delete")
    console.press(Keys.ENTER)
    console.shows("1 pending message", within="dialog")
    console.press(Keys.ESCAPE)
    console.shows_exactly("dialog", None)
    console.press(Keys.ENTER)
    console.shows("1 pending message", within="dialog")
    console.press(Keys.TAB, Keys.ENTER)
    console.shows("Nothing matches the search")
    assert [queue["name"] for queue in broker.api("GET", "queues")["items"]] == ["jobs"]


def test_an_update_keeps_focus_selection_and_scroll(console: Console, broker: Served) -> None:
    fill_queues(broker, **{f"q{number:02}": 50 - number for number in range(40)})
    console.open("queues?queues.sort=pending&queues.order=desc")
    console.script(
        "getSelection().selectAllChildren(arguments[0]); arguments[0].focus(); scrollTo(0, 200)",
        console.find("a", "q20"))
    fill_queues(broker, q20=100)
    console.shows("q20", within="tbody tr")
    assert console.focused() == "q20"
    assert console.script("return [getSelection().toString(), scrollY]") == ["q20", 200]
    console.go("q08")
    console.browser.back()
    eventually(lambda: console.script("return scrollY") == 200)


def test_the_overview_follows_the_broker_and_says_when_it_is_gone(
        console: Console, broker: Served) -> None:
    console.open()
    console.shows("The broker is ready, and holds nothing yet")
    fill_queues(broker, jobs=1200)
    console.shows_rows("Who holds the disk", {"Holder": "jobsqueue", "Messages": "1,200"})
    console.shows("Pending1,200", within="[aria-label=Backlog]")
    eventually(lambda: console.text("[aria-label=Backlog] .line") is not None)

    broker.kill()
    console.shows("The broker cannot be reached", within="[role=alert]")
    console.shows_figures({"Pending": "1,200"})
    broker.start()
    console.shows_exactly("[role=alert]", "")


def test_every_section_fits_a_narrow_window_in_the_dark(console: Console, stage: Stage) -> None:
    long_name = "long" * 40
    stage.durable(long_name, f"/topic/{long_name}", "client").send(f"/topic/{long_name}", long_name)
    console.open(f"topic?name={long_name}")
    console.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
        "width": 380, "height": 700, "deviceScaleFactor": 1, "mobile": False})
    try:
        console.click("Switch between light and dark")
        assert console.script("return getComputedStyle(document.body).colorScheme") == "dark"
        console.shows_exactly("h1", long_name)
        sections = console.script("return [...document.querySelectorAll('nav a')].map(a => a.text)")
        for section in sections:
            assert console.script("return document.documentElement.scrollWidth") <= 380
            console.go(section)
            console.shows_exactly("h1", section)
    finally:
        console.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
