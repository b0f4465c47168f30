import getpass
import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from fraudgate.errors import FraudgateError
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.file import write_policy
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import Segmentation
from fraudgate_stream.policy_store.policies import PolicyStore
from testbed.operator import CommandLine

THRESHOLDS = {"default": 0.5, "travel": 0.2, "grocery": 0.6}


@pytest.fixture
def cli(deployment):
    deployment.configure(fields={"segment": "category"})
    return CommandLine(deployment)


@pytest.fixture
def publish(cli, tmp_path):
    def publish(table):
        file = tmp_path / "threshold.json"
        if isinstance(table, Policy):
            write_policy(table, file)
        else:
            file.write_text(json.dumps(table))
        return cli.json("thresholds", "publish", file)

    return publish


def cut(cli, segment, at=None):
    return Policy(**cli.json("thresholds", "show")).threshold_for(segment, at or datetime.now(UTC))


def test_with_no_policy_commands_say_what_to_do(cli):
    for command in (["set", "travel", "0.1", "--reason", "x"], ["show"], ["rollback"], ["diff"]):
        with pytest.raises(FraudgateError, match="thresholds publish"):
            cli.run("thresholds", *command)


def test_an_override_shows_its_effect_and_outlives_a_publish(cli, publish):
    publish(THRESHOLDS)

    change = cli.json("thresholds", "set", "travel/100-250", "0.05", "--reason", "card testing")
    publish({"threshold": 0.4})

    assert change["version"] == 2
    assert change["difference"]["moves"] == [
        {"segment": "travel/100-250", "before": 0.2, "after": 0.05}
    ]
    assert (cut(cli, "travel/100-250"), cut(cli, "travel/0-10")) == (0.05, 0.4)
    cli.text("thresholds", "clear", "travel/100-250")
    assert cut(cli, "travel/100-250") == 0.4
    history = cli.json("thresholds", "history")
    assert [version["version"] for version in history] == [4, 3, 2, 1]
    assert (history[2]["author"], history[2]["reason"]) == (getpass.getuser(), "card testing")


def test_an_override_expires(cli, publish):
    publish(THRESHOLDS)
    cli.text("thresholds", "set", "travel", "none", "--reason", "sale", "--expires", "2h")

    now = datetime.now(UTC)
    assert cut(cli, "travel/0-10", now + timedelta(hours=1)) == float("inf")
    assert cut(cli, "travel/0-10", now + timedelta(hours=2)) == 0.2


def test_slips_are_refused_and_change_nothing(cli, publish):
    publish(THRESHOLDS)
    slips = {
        "travel nan": "between 0 and 1",
        "travel inf": "between 0 and 1",
        "travel 1.5": "between 0 and 1",
        "travle 0.1": r"did you mean 'travel/\*'",
        "TRAVEL/0-10 0.1": "did you mean 'travel/0-10'",
        "travel/100-205 0.1": "did you mean 'travel/100-250'",
        "travel 0.1 --expires soon": "neither a duration",
        "travel 0.1 --expires 2001-01-01T00:00Z": "already passed",
    }
    for arguments, message in slips.items():
        with pytest.raises(FraudgateError, match=message):
            cli.run("thresholds", "set", *arguments.split(), "--reason", "x")
    for value, reason in (("-0.1", "x"), ("0.1", " "), ("0.1", "x" * 5000), ("0.1", "\udcff")):
        with pytest.raises(FraudgateError):
            cli.run("thresholds", "set", "travel", value, "--reason", reason)
    with pytest.raises(FraudgateError, match="has no override"):
        cli.run("thresholds", "clear", "travel")

    assert cli.json("thresholds", "show")["version"] == 1
    assert cli.json("thresholds", "set", "travels", "0.1", "--reason", "x", "--new")["notes"]


def test_a_blanket_value_that_moves_both_ways_needs_a_choice(cli, publish):
    publish(THRESHOLDS)
    blanket = ("thresholds", "set", "*/*", "0.3", "--reason", "attack")

    with pytest.raises(FraudgateError, match=r"(?s)--at-most.*travel/0-10: 0.200 -> 0.3"):
        cli.run(*blanket)

    cli.text(*blanket, "--at-most")
    assert (cut(cli, "travel/0-10"), cut(cli, "grocery/0-10")) == (0.2, 0.3)
    cli.text(*blanket, "--exact")
    assert (cut(cli, "travel/0-10"), cut(cli, "grocery/0-10")) == (0.3, 0.3)


def test_a_ceiling_cannot_undo_a_tighter_override(cli, publish):
    publish(THRESHOLDS)
    cli.text("thresholds", "set", "default", "0.05", "--reason", "attack")

    with pytest.raises(FraudgateError, match=r"(?s)broader.*grocery/0-10: 0.050 -> 0.3"):
        cli.run("thresholds", "set", "grocery", "0.3", "--at-most", "--reason", "careful")

    cli.text("thresholds", "set", "default", "0.1", "--at-most", "--reason", "easing off")
    assert cut(cli, "grocery/0-10") == 0.1


def test_an_outdated_edit_is_refused_with_the_difference(cli, publish):
    publish(THRESHOLDS)
    cli.text(
        "thresholds", "set", "travel/0-10", "0.1", "--reason", "first", "--author", "risk-team"
    )

    with pytest.raises(FraudgateError, match=r"(?s)risk-team: first.*travel/0-10: 0.200 -> 0.1"):
        cli.run("thresholds", "set", "grocery", "0.1", "--reason", "second", "--based-on", 1)


def test_a_rollback_is_a_new_version_that_pauses_the_worker_until_resumed(cli, publish):
    publish(THRESHOLDS)
    publish({"threshold": 0.9})

    assert cli.json("thresholds", "rollback", "--reason", "too loose")["version"] == 3

    assert cli.json("thresholds", "diff", 1, 3) == {
        "review_bands": [],
        "amendments": [{"name": "worker", "before": "publishing", "after": "paused"}],
        "moves": [],
    }
    assert "tighter" in cli.text("thresholds", "diff")
    publish(THRESHOLDS)
    assert cli.json("thresholds", "show")["paused"]
    cli.text("thresholds", "resume")
    assert not cli.json("thresholds", "show")["paused"]


def test_only_the_costs_command_changes_the_costs_in_force(cli, publish, deployment):
    publish(THRESHOLDS)
    cli.text("thresholds", "costs", "--cost-fp", "8", "--cost-fn", "amount + 15")
    cli.text("thresholds", "costs", "--cost-fp", "20", "--segment", "travel")

    assert "other costs" in publish(deployment.settings.blank_policy())["notes"][0]

    costs = cli.json("thresholds", "costs")
    assert (costs["cost_fn"], costs["cost_fp"]) == ("amount + 15", 8)
    assert costs["segments"] == {"travel/*": {"cost_fp": 20}}
    cli.text("thresholds", "costs", "--clear", "--segment", "travel")
    assert cli.json("thresholds", "costs")["segments"] == {}
    with pytest.raises(FraudgateError, match="finite number"):
        cli.run("thresholds", "costs", "--cost-fp", "nan")


def test_the_default_costs_seed_a_first_policy_and_leave_an_older_one_alone(
    cli, publish, deployment
):
    publish(THRESHOLDS)
    assert cli.json("thresholds", "costs")["cost_fp"] == "0.1 * amount + 5"
    deployment.publish(costs=CostMatrix("amount", 5))

    for offered in (THRESHOLDS, deployment.settings.blank_policy()):
        publish(offered)
        assert cli.json("thresholds", "costs")["cost_fp"] == 5


def test_costs_that_reward_a_wrong_decision_enter_no_policy(cli, publish, deployment):
    free = CostMatrix("amount", 0, segments={"travel": {"cost_fp": -1}})
    stored = deployment.publish(default=0.5, costs=free)
    cli.text("thresholds", "set", "travel", "0.1", "--reason", "a stored policy still works")
    cli.text("thresholds", "costs", "--cost-fp", "5")
    cli.text("thresholds", "costs", "--clear", "--segment", "travel")

    for change in (["--cost-fp=-1"], ["--cost-fp", "0", "--segment", "1000+"], ["--cost-fn", "0"]):
        with pytest.raises(FraudgateError, match="must cost more"):
            cli.run("thresholds", "costs", *change)
    with pytest.raises(FraudgateError, match="must cost more"):
        cli.run("thresholds", "rollback", stored.version)
    with pytest.raises(FraudgateError, match="must cost more"):
        publish(stored)
    assert cli.json("thresholds", "show")["version"] == 4


def test_thresholds_of_another_model_or_other_segments_are_refused(cli, publish, deployment):
    (model := deployment.folder / "model.joblib").write_bytes(b"a model")
    deployment.configure(model={"path": model})
    blank = deployment.settings.blank_policy()

    with pytest.raises(FraudgateError, match="belong to model 0123"):
        publish(blank.replace(model="0123456789abcdef"))
    for other in (Segmentation(field="country"), Segmentation(field="category", band_edges=(5,))):
        with pytest.raises(FraudgateError, match="other segments"):
            publish(blank.replace(segmentation=other))

    publish({"threshold": 0.18, "model": "any name"})
    policy = Policy(**cli.json("thresholds", "show"))
    assert (len(policy.model), policy.segmentation) == (16, blank.segmentation)


def test_after_a_wipe_nothing_is_published_until_restore(cli, publish, deployment):
    publish(THRESHOLDS)
    PolicyStore(deployment.settings).client.flushall()

    with pytest.raises(FraudgateError, match="thresholds restore"):
        publish({"threshold": 0.9})

    assert cli.json("thresholds", "restore")["version"] == 1
    assert cut(cli, "travel/0-10") == 0.2


def test_users_text_cannot_steer_the_terminal(cli, publish):
    publish({"default": 0.5, "\x1b[31m[bold]": 0.1})
    cli.text("thresholds", "set", "*/0-10", "0.01", "--reason", "[/x]\x1b[2J\nforged")

    for command in ("show", "history"):
        assert r"[/x]\x1b[2J\nforged" in cli.text("thresholds", command)
    assert "\x1b" not in cli.text("thresholds", "show") + cli.text("thresholds", "diff")


def test_set_needs_neither_the_archive_nor_its_slow_imports(publish, deployment):
    publish(THRESHOLDS)
    shutil.copy(deployment.config, deployment.folder / "archive")  # a file, not a folder
    command = [sys.executable, "-X", "importtime", "-m", "fraudgate_stream", "thresholds", "set"]
    command += ["fuel", "0.1", "--reason", "x", "--config", deployment.config]

    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    assert "Published version 2" in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert not imported & {"polars", "deltalake", "sklearn", "scipy", "faust", "fastapi"}
