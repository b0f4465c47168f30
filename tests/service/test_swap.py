import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import joblib
import numpy as np
import pandas as pd
import pytest
from category_encoders import WOEEncoder
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

from fraudgate.errors import FraudgateError
from fraudgate.models.load import load_model
from fraudgate.models.store import hash_of, store_model
from fraudgate.policy.file import write_policy
from fraudgate.policy.policy import Policy
from fraudgate_stream.operations.editor import Editor
from testbed.checkout import Checkout
from testbed.deployment import wait_until
from testbed.operator import CommandLine, served_api

BURST = 2000


class Release:
    """A folder as `train` writes it. With no slope, its model is junk."""

    def __init__(self, deployment, threshold, slope=None, column="risk"):
        self.folder, self.threshold = deployment.folder / f"release-{threshold}", threshold
        self.folder.mkdir()
        self.model = "not a model"
        if slope:
            rows = pd.DataFrame({column: np.linspace(-3, 3, 50)})
            self.model = LogisticRegression().fit(rows, slope * rows[column] > 0)
        joblib.dump(self.model, self.folder / "model.joblib")
        self.hash = hash_of(self.folder / "model.joblib")
        self.policy = deployment.settings.blank_policy().replace(default=threshold, model=self.hash)
        write_policy(self.policy, self.folder / "threshold.json")


@pytest.fixture
def cli(deployment):
    deployment.configure(model={"path": deployment.folder / "models"})
    return CommandLine(deployment)


def stored_models(deployment):
    return {file.stem for file in deployment.settings.model.path.iterdir()}


@contextmanager
def traffic(deployment):
    """Keeps sending, and gives the list of what was sent."""
    sent, stopping = [], threading.Event()

    def send():
        while not stopping.wait(0.1):
            numbers = range(len(sent), len(sent) + BURST)
            events = [{"id": str(n), "amount": 20, "risk": n % 601 / 100 - 3} for n in numbers]
            half = BURST // 2
            deployment.send("transactions", events[:half], partition=0)
            deployment.send("transactions", events[half:], partition=1)
            sent.extend(events)

    with ThreadPoolExecutor(1) as pool:
        sender = pool.submit(send)
        try:
            yield sent
        finally:
            stopping.set()
    sender.result()


def test_a_swap_asks_serve_too(deployment, cli):
    old, new = Release(deployment, 0.3, 1), Release(deployment, 0.8, -1)
    cli.text("model", "publish", old.folder)
    shop = Checkout(deployment).ready()
    wait_until(lambda: deployment.heartbeats("serve"))

    with pytest.raises(FraudgateError, match=r"serve@.* refused model"):
        cli.run("model", "publish", Release(deployment, 0.5).folder)
    (adoption,) = cli.json("model", "publish", new.folder)["screeners"]

    assert adoption["screener"].startswith("serve@")
    wait_until(lambda: deployment.heartbeats("serve")[0].policy_version == 2)
    answer = shop.decide({"id": "p", "amount": 1, "risk": -3})
    assert (answer["model"], answer["threshold"], answer["action"]) == (new.hash, 0.8, "block")


def test_a_swap_under_load_loses_nothing_and_never_mixes_a_pair(deployment, cli):
    old, new, junk = (
        Release(deployment, 0.3, 1),
        Release(deployment, 0.8, -1),
        Release(deployment, 0.5),
    )
    cli.text("model", "publish", old.folder)
    for _ in range(2):
        deployment.start("screen")

    def wait_for_decisions_under(version):
        def on_version():
            heartbeats = deployment.heartbeats("screen")
            return {m.name: m.processed for m in heartbeats if m.policy_version == version}

        counts = wait_until(lambda: len(on_version()) == 2 and on_version())
        wait_until(lambda: all(on_version().get(name, 0) > n for name, n in counts.items()))

    wait_until(lambda: [m.policy_version for m in deployment.heartbeats("screen")] == [1, 1])
    with traffic(deployment) as sent:
        wait_for_decisions_under(1)
        with pytest.raises(FraudgateError, match=f"screen@.* refused model {junk.hash}"):
            cli.run("model", "publish", junk.folder)
        assert cli.json("model", "publish", new.folder)["version"] == 2
        wait_for_decisions_under(2)
        cli.text("thresholds", "rollback")
        wait_for_decisions_under(3)
    wait_until(lambda: deployment.lag("screen", "transactions") == 0)

    decisions = pd.DataFrame(deployment.read("decisions"))
    decisions = decisions.merge(pd.DataFrame(sent), on="id")
    assert decisions["id"].nunique() == len(sent)
    for version, release in zip(itertools.count(1), (old, new, old)):
        made = decisions[decisions["policy_version"] == version]
        assert set(zip(made["model"], made["threshold"], strict=True)) == {
            (release.hash, release.threshold)
        }
        scores = release.model.predict_proba(made[["risk"]])[:, 1]
        assert np.allclose(made["fraud_probability"], scores)
        assert made["is_fraud"].tolist() == (scores >= release.threshold).tolist()
    assert stored_models(deployment) == {old.hash, new.hash}


def test_a_bad_model_is_refused_even_with_no_screener_to_ask(deployment, cli):
    good, junk = Release(deployment, 0.3, 1), Release(deployment, 0.5)

    for _ in ("as the first policy", "as a later one"):
        with pytest.raises(FraudgateError, match="stay as they are"):
            cli.run("model", "publish", junk.folder)
        cli.text("model", "publish", good.folder)

    assert {version["model"] for version in cli.json("thresholds", "history")} == {good.hash}


def test_a_swap_needs_its_own_thresholds_and_a_choice_about_overrides(deployment, cli):
    old, new = Release(deployment, 0.3, 1), Release(deployment, 0.8, -1)
    cli.text("model", "publish", old.folder)
    cli.text("thresholds", "set", "1000+", "0.1", "--reason", "attack")

    with pytest.raises(FraudgateError, match="model publish"):
        cli.run("thresholds", "publish", new.folder / "threshold.json")
    with pytest.raises(FraudgateError, match="--keep-overrides or --drop-overrides"):
        cli.run("model", "publish", new.folder)
    cli.text("model", "publish", new.folder, "--keep-overrides")
    assert list(cli.json("thresholds", "show")["overrides"]) == ["*/1000+"]
    cli.text("model", "publish", old.folder, "--drop-overrides")
    assert cli.json("thresholds", "show")["overrides"] == {}

    write_policy(old.policy, new.folder / "threshold.json")
    with pytest.raises(FraudgateError, match="not tuned for"):
        cli.run("model", "publish", new.folder)


def test_the_api_can_name_only_models_in_the_configured_folder(deployment, cli):
    old, new = Release(deployment, 0.3, 1), Release(deployment, 0.8, -1)
    cli.text("model", "publish", old.folder)
    table = new.policy.model_dump(mode="json")

    with served_api(deployment) as api:
        for model in (new.hash, str(new.folder / "model.joblib"), f"../{new.folder.name}/model"):
            assert api.change("model", thresholds=table | {"model": model}).status_code == 422
        (new.folder / "model.joblib").rename(deployment.settings.model.path / "new.joblib")
        assert api.change("model", thresholds=table).json()["version"] == 2


def test_the_schema_stays_with_its_model_and_a_booster_file_is_published(deployment, cli):
    old, new = Release(deployment, 0.3, 1), Release(deployment, 0.8, -1)
    (new.folder / "model.joblib").unlink()
    rows = pd.DataFrame({"risk": np.linspace(-3, 3, 50)})
    booster = XGBClassifier(n_estimators=2).fit(rows, rows["risk"] > 0)
    booster.save_model(file := new.folder / "booster.json")
    schema = load_model(file).schema
    bare = new.policy.replace(model=schema.model)
    write_policy(bare.replace(model_schema=schema), new.folder / "threshold.json")
    write_policy(bare, bare_file := deployment.folder / "bare.json")
    (short_form := deployment.folder / "short.json").write_text('{"threshold": 0.5}')

    def schema_after(*command):
        cli.json(*command)
        return Policy(**cli.json("thresholds", "show")).model_schema

    assert schema_after("model", "publish", new.folder) == schema
    assert schema_after("thresholds", "publish", short_form) == schema
    assert schema_after("thresholds", "publish", bare_file) == schema
    assert schema_after("model", "publish", old.folder) is None
    assert schema_after("thresholds", "rollback") == schema


def test_a_column_name_with_a_quote_is_staged_and_adopted(deployment, cli):
    old, new = Release(deployment, 0.3, 1), Release(deployment, 0.8, 1, column='size 5" \\')
    cli.text("model", "publish", old.folder)
    deployment.start("screen")
    wait_until(lambda: [m.policy_version for m in deployment.heartbeats("screen")] == [1])

    cli.text("model", "publish", new.folder)
    deployment.send("transactions", [{"id": n, "amount": 5, 'size 5" \\': 3} for n in range(3)])

    decisions = deployment.read("decisions", at_least=3)
    assert {(each["model"], each["action"]) for each in decisions} == {(new.hash, "block")}


def test_staging_refuses_a_policy_that_no_engine_can_be_built_for(deployment, cli):
    old, new = Release(deployment, 0.3, 1), Release(deployment, 0.8, -1)
    cli.text("model", "publish", old.folder)
    deployment.start("screen")
    wait_until(lambda: [m.policy_version for m in deployment.heartbeats("screen")] == [1])
    store_model(deployment.settings.model.path, new.folder / "model.joblib")
    unusable = new.policy.replace(thresholds={"travel/*": 0.1})

    with pytest.raises(FraudgateError, match=r"screen@.* refused model .* \[fields\] segment"):
        Editor(deployment.settings, "test").apply(lambda *_: unusable, "a swap")


BROKEN_ENGINE = """
from fraudgate_stream.cli.main import main
from fraudgate_stream.screen import follower

adopt = follower.Follower._adopt
follower.Follower._adopt = lambda self, engine: adopt(self, engine.policy.version == 1 and engine)
main()
"""


def test_a_dead_thread_ends_the_process(deployment):
    deployment.publish(default=0.5)
    screener = deployment.start("screen", program=[sys.executable, "-c", BROKEN_ENGINE])
    wait_until(lambda: [m.policy_version for m in deployment.heartbeats("screen")] == [1])

    deployment.publish(default=0.6)

    assert screener.wait(30) == 1
    assert "a thread failed" in screener.log()


def test_a_screener_that_refused_a_model_takes_it_once_tune_has_settled_its_types(deployment, cli):
    rows = pd.DataFrame({"id": range(400), "amount": 20, "mcc": [5411, 7995] * 200})
    rows["is_fraud"] = (rows["mcc"] == 7995) ^ (rows["id"] % 7 == 0)
    model = make_pipeline(WOEEncoder(cols=["mcc"]), LogisticRegression())
    joblib.dump(model.fit(rows[["mcc"]], rows["is_fraud"]), file := deployment.folder / "m.joblib")
    deployment.publish(default=0.5, model=store_model(deployment.settings.model.path, file))
    deployment.start("screen")
    wait_until(lambda: "fraudgate tune" in str(deployment.heartbeats("screen")))
    rows.to_csv(deployment.folder / "rows.csv", index=False)

    deployment.run("tune", "rows.csv")
    deployment.run("thresholds", "publish", "threshold.json")
    deployment.send("transactions", rows[:2].to_dict("records"), partition=0)

    scores = [each["fraud_probability"] for each in deployment.read("decisions", at_least=2)]
    assert scores == pytest.approx(model.predict_proba(rows[["mcc"]][:2])[:, 1])
