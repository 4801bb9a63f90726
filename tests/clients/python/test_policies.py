"""WebLogic's client ID and sharing policies, as headers and as settings."""

import pytest

from brokers import wait_until
from clients import PREFETCH, Refused, numbers, texts
from stage import TOPIC, Stage

pytestmark = pytest.mark.restante_only("WebLogic's policies")
UNRESTRICTED = {"client-id-policy": "unrestricted"}
SHARABLE = {"subscription-sharing": "sharable"}


def test_the_client_id_policy_is_part_of_a_subscription_s_identity(stage: Stage) -> None:
    stage.durable("app").disconnect()
    stage.publish(TOPIC, ["first"])
    stage.connect("app", UNRESTRICTED).subscribe(TOPIC, durable="inbox").disconnect()
    stage.publish(TOPIC, ["second"])
    stage.broker.crash_and_restart()
    unrestricted = stage.connect("app", UNRESTRICTED).subscribe(TOPIC, durable="inbox")
    assert texts(unrestricted.drain(TOPIC)) == ["second"]
    assert texts(stage.durable("app").drain(TOPIC)) == ["first", "second"]


def test_a_subscription_is_exclusive_even_under_an_unrestricted_client_id(stage: Stage) -> None:
    first, second = stage.connect("app", UNRESTRICTED), stage.connect("app", UNRESTRICTED)
    first.subscribe(TOPIC, durable="inbox")
    with pytest.raises(Refused):
        second.subscribe(TOPIC, durable="inbox")


def test_sharers_split_the_messages_and_take_over_from_one_that_leaves(stage: Stage) -> None:
    leaving, staying = [
        stage.connect("app", UNRESTRICTED).subscribe(
            TOPIC, "client-individual", SHARABLE | {PREFETCH: prefetch}, durable="inbox")
        for prefetch in ["1", "100"]]
    stage.publish(TOPIC, numbers(1, 10))
    held, rest = texts(leaving.take(1)), texts(staying.take(9))
    assert sorted(held + rest, key=int) == numbers(1, 10)
    leaving.drop()
    assert texts(staying.take(1)) == held


def test_a_sharer_with_another_selector_is_refused(stage: Stage) -> None:
    stage.connect("app", UNRESTRICTED).subscribe(TOPIC, headers=SHARABLE, durable="inbox")
    with pytest.raises(Refused):
        stage.connect("app", UNRESTRICTED).subscribe(
            TOPIC, headers=SHARABLE | {"selector": "n = 1"}, durable="inbox")


@pytest.mark.config('[client."worker-*"]\nclient_id_policy = "unrestricted"\nsharing = "sharable"')
def test_settings_let_unchanged_clients_share(stage: Stage) -> None:
    workers = [stage.durable("worker-pool"), stage.durable("worker-pool")]
    stage.publish(TOPIC, numbers(1, 10))
    wait_until(lambda: sum(worker.messages.qsize() for worker in workers) >= 10)
    received = [text for worker in workers for text in texts(worker.take(worker.messages.qsize()))]
    assert sorted(received, key=int) == numbers(1, 10)


def test_a_misspelt_policy_is_refused(stage: Stage) -> None:
    with pytest.raises(Refused, match="client-id-policy"):
        stage.connect("app", {"client-id-policy": "unlimited"})
    with pytest.raises(Refused, match="subscription-sharing"):
        stage.durable(headers={"subscription-sharing": "yes"})
