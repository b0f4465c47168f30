"""Lists on real Kafka: the commands, the API, and a screener's copy."""

import json
import math
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fraudgate.errors import FraudgateError
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.kafka import list_topic
from fraudgate_stream.kafka.sender import Sender
from fraudgate_stream.operations import lists
from fraudgate_stream.operations.lists import (
    ListEditor,
    UnknownList,
    all_lists,
    list_history,
    read_lists,
)
from fraudgate_stream.screen import shared_lists
from fraudgate_stream.screen.shared_lists import SharedLists
from testbed.deployment import wait_until
from testbed.operator import CommandLine, served_api

BLOCK_LISTED = {"stolen": {"when": "card IN @cards", "action": "block"}}


@pytest.fixture
def editor(deployment):
    return ListEditor(deployment.settings, "night-shift")


@pytest.fixture
def copy(deployment):
    copy = SharedLists(deployment.settings, lambda: None)
    yield copy
    copy.want(())


def file_of(deployment, values):
    (path := deployment.folder / "values.txt").write_text("\n".join(map(str, values)))
    return path


def test_the_commands_keep_a_list_and_its_history(deployment):
    cli = CommandLine(deployment)

    assert "2 added" in cli.text("lists", "add", "cards", "007", "5411.0", "--reason", "stolen")
    cli.text("lists", "add", "cards", "007", "soon", "--expires", "1h", "--author", "risk-team")
    shown = cli.json("lists", "show", "cards")["values"]
    assert {x["value"]: bool(x["expires_at"]) for x in shown} == {"007": 1, "5411": 0, "soon": 1}
    assert "1 of the 2 asked for" in cli.text("lists", "show", "cards", "7", "5411")
    cli.text("lists", "import", "cards", file_of(deployment, [5411, "a", "b"]), "--replace")
    cli.text("lists", "remove", "cards", "a", "typo")
    with pytest.raises(FraudgateError, match="none of these"):
        cli.run("lists", "remove", "cards", "typo")
    assert read_lists(deployment.settings, ["cards"]) == {
        "cards": {"5411": math.inf, "b": math.inf}
    }

    deployment.publish(default=0.5, rules=BLOCK_LISTED)
    assert cli.text("lists", "list").splitlines()[1].split()[:3] == ["cards", "2", "stolen"]
    with pytest.raises(FraudgateError, match=r"\(stolen\); remove them first"):
        cli.run("lists", "delete", "cards")
    deployment.publish(rules={})
    cli.text("lists", "delete", "cards")

    with pytest.raises(UnknownList, match="no list 'cards'"):
        read_lists(deployment.settings, ["cards"])
    history = cli.json("lists", "history", "cards")[::-1]
    assert [(x["action"], x["added"], x["renewed"], x["removed"], x["size"]) for x in history] == [
        ("add", 2, 0, 0, 2),
        ("add", 1, 1, 0, 3),
        ("replace", 2, 0, 2, 3),
        ("remove", 0, 0, 1, 2),
        ("delete", 0, 0, 2, 0),
    ]
    assert (history[0]["reason"], history[1]["author"]) == ("stolen", "risk-team")
    assert "stolen" in cli.text("lists", "history")


def test_random_changes_by_two_writers_leave_every_reader_with_the_same_lists(
    deployment, editor, copy, monkeypatch
):
    monkeypatch.setattr(list_topic, "WORTH_SKIPPING", 8)
    monkeypatch.setattr(list_topic, "SENT_AT_ONCE", 10)
    monkeypatch.setattr(lists, "QUICK_TO_READ", 15)
    copy.want(["a", "b"])
    deployment.send("lists", [b"junk", None], key="#foreign")
    deployment.send("lists", [b"junk"], key="a:foreign")

    def change_often(name, seed):
        chance, expected, path = random.Random(seed), set(), deployment.folder / f"{name}.txt"
        for _ in range(12):
            values = [str(x) for x in chance.sample(range(60), chance.choice([2, 30]))]
            action = chance.choice(["add", "add", "replace", "remove", "delete"])
            if action == "remove" and expected & set(values):
                editor.remove(name, values)
                expected -= set(values)
            elif action in ("replace", "delete") and expected:
                if action == "delete":
                    editor.delete(name)
                path.write_text("\n".join(values))
                editor.import_file(name, path, replace=True, confirmed=True)
                expected = set(values)
            else:
                editor.add(name, values)
                expected |= set(values)
            assert read_lists(deployment.settings, [name])[name].keys() == expected
        return dict.fromkeys(expected, math.inf)

    with ThreadPoolExecutor(2) as pool:
        expected = dict(zip("ab", pool.map(change_often, "ab", (1, 2)), strict=True))
    expected["c"] = change_often("c", 3)

    wait_until(lambda: copy.loaded("ab") == {name: expected[name] for name in "ab"})
    copy.want("bc")
    assert wait_until(lambda: copy.loaded("bc"))["c"] == expected["c"]
    for summary in all_lists(deployment.settings):
        size = len(expected[summary.name])
        assert summary.size == size if summary.counted else summary.size >= size
    changes = {x.key() for x in deployment.records("lists") if x.key().startswith(b"#")}
    assert len(list_history(deployment.settings, limit=100)) == len(changes) - 1


def test_a_small_change_passes_over_a_long_list_and_limits_hold(deployment, editor, monkeypatch):
    monkeypatch.setattr(lists, "MAX_LIST_VALUES", 50_002)
    monkeypatch.setattr(lists, "MAX_LISTS", 2)
    editor.import_file("cards", file_of(deployment, range(50_000)))
    read, read_in_bulk = [], list_topic.read_in_bulk

    def counting(reader, partition, start, end):
        read.append(end - start)
        return read_in_bulk(reader, partition, start, end)

    monkeypatch.setattr(list_topic, "read_in_bulk", counting)

    editor.add("cards", ["0", "new"])
    editor.add("vip", ["x"])
    editor.remove("vip", ["x"])

    assert 0 < sum(read) < 2 * list_topic.WORTH_SKIPPING + 100
    assert editor.add("cards", ["last"]).size == 50_002
    with pytest.raises(FraudgateError, match="would make 50,003"):
        editor.add("cards", ["too many"])
    with pytest.raises(FraudgateError, match="can be 2 lists"):
        editor.add("third", ["x"])


def test_expired_values_stop_counting_and_are_cleared_away(deployment, editor, monkeypatch):
    monkeypatch.setattr(lists, "EXPIRED_KEPT", 1)
    expiry = editor.add("cards", ["a", "b", "c"], expires="0.5s").expires_at.timestamp()
    wait_until(lambda: time.time() > expiry)

    assert lists.show_list(deployment.settings, "cards").matches == 0
    assert editor.add("cards", ["a"]).size == 1
    assert read_lists(deployment.settings, ["cards"]) == {"cards": {"a": math.inf}}


def test_an_interrupted_first_import_makes_no_list(deployment, editor, copy, monkeypatch):
    path, sends, send = file_of(deployment, range(30)), iter(range(3)), Sender.send

    async def failing(*arguments):
        if next(sends, None) is None:
            raise Unavailable("Kafka is gone")
        await send(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(list_topic, "SENT_AT_ONCE", 10)
        patch.setattr(Sender, "send", failing)
        editor.import_file("cards", path)

    copy.want(["cards"])
    view = wait_until(lambda: copy.loaded(["cards"]))
    assert view == {"cards": {}}
    assert "does not exist" in copy.warnings(["cards"])[0]
    assert not all_lists(deployment.settings)
    assert not list_history(deployment.settings)[0].finished

    editor.import_file("cards", path)
    assert len(wait_until(lambda: view["cards"])) == 30
    assert not copy.warnings(["cards"])


def test_a_copy_outlasts_its_topic_and_says_that_it_is_behind(
    deployment, editor, copy, monkeypatch
):
    monkeypatch.setattr(shared_lists, "BEHIND_SECONDS", 1.5)
    monkeypatch.setattr(shared_lists, "RECONNECT_SECONDS", 2)
    editor.add("cards", ["a", "b"])
    copy.want(["cards"])
    view = wait_until(lambda: copy.loaded(["cards"]))

    deployment.delete_topic("lists")
    wait_until(lambda: "run `fraudgate init`" in "".join(copy.warnings(["cards"])))
    assert "behind" in copy.warnings(["cards"])[0]
    assert view["cards"].keys() == {"a", "b"}
    assert read_lists(deployment.settings, []) == {}

    deployment.init()
    editor.add("cards", ["c"])
    wait_until(lambda: view["cards"].keys() == {"c"} and not copy.warnings(["cards"]))


def test_a_topic_that_would_lose_values_or_has_a_newer_format_is_refused(deployment, editor):
    deployment.alter_topic("lists", "retention.ms", 86_400_000)
    editor.add("cards", ["a"])  # a topic that is only compacted has no retention
    deployment.alter_topic("lists", "cleanup.policy", "delete")

    def refusal():
        try:
            editor.add("cards", ["a"])
        except FraudgateError as error:
            return str(error)

    assert "cleanup.policy=compact" in wait_until(refusal)
    deployment.send("lists", [{"format": 2}], key="cards:b")
    with pytest.raises(FraudgateError, match="newer fraudgate"):
        read_lists(deployment.settings, ["cards"])


def test_a_screener_decides_only_against_whole_lists(deployment, editor):
    cli, last = CommandLine(deployment), "card-99999"
    editor.import_file("cards", file_of(deployment, (f"card-{n}" for n in range(100_000))))
    deployment.publish(default=0.5, rules=BLOCK_LISTED)

    def decide(card):
        count = len(deployment.read("decisions"))
        event = {"id": count, "amount": 1, "score": 0, "card": card}
        deployment.send("transactions", [event], partition=0)
        if not deployment.processes:
            deployment.start("screen")
        return deployment.read("decisions", count + 1)[-1]

    assert decide(last)["rule"] == "stolen"
    editor.remove("cards", [last])
    wait_until(lambda: decide(last)["action"] == "allow")

    editor.import_file("more", file_of(deployment, (f"more-{n}" for n in range(100_000))))
    deployment.publish(
        rules={"more": {"when": "card IN @more OR card IN @gone", "action": "block"}}
    )
    decision = wait_until(lambda: (x := decide("more-99999"))["policy_version"] == 2 and x)
    assert decision["rule"] == "more"
    wait_until(lambda: "names list gone" in cli.run("status").stdout)
    assert "99999" not in deployment.processes[0].log()


def test_the_api_changes_lists_in_the_tokens_name_and_refuses_bad_input(deployment):
    with served_api(deployment) as api:

        def upload(content, **query):
            headers = {"Content-Type": "application/octet-stream"}
            return api.post("/api/lists/vip/import", content=content, params=query, headers=headers)

        api.post("/api/lists/vip/add", json={"values": ["a/b", 4111111111111111111]})
        assert upload("id;note\n007;x\n", file="../../a.csv", column="id").json()["size"] == 3
        api.post("/api/lists/vip/remove", json={"values": ["a/b"]})
        assert [x["value"] for x in api.read("lists/vip")["values"]] == ["007", "4" + "1" * 18]
        assert api.read("lists/vip", value=["007", "7"])["matches"] == 1

        assert upload("a,b\n", file="two.csv").json()["error"].startswith("cannot read two.csv")
        for body in (
            *({"values": x} for x in ([], [" "], [1.5], [True], ["\ud800"], ["9" * 3000])),
            {"values": ["a"], "expires": "yesterday"},
            {"values": ["a"], "reason": "\ud800"},
        ):
            headers = {"Content-Type": "application/json"}
            answer = api.post("/api/lists/vip/add", content=json.dumps(body), headers=headers)
            assert answer.status_code == 422, body
        assert api.post("/api/lists/a:b/add", json={"values": ["a"]}).status_code == 422

        api.delete("/api/lists/vip").raise_for_status()
        assert api.read("lists") == []
        assert [x["author"] for x in api.read("lists/vip/history")] == ["night-shift"] * 4


def test_a_replacement_that_halves_a_list_needs_a_second_step(deployment):
    cli = CommandLine(deployment)
    cli.text("lists", "add", "cards", *range(10))
    replacing = "lists", "import", "cards", file_of(deployment, ["lost"]), "--replace"

    with pytest.raises(FraudgateError, match="replace 10 values with 1"):
        cli.run(*replacing)

    assert cli.json(*replacing, "--confirm")["removed"] == 10
