"""The same payment gets the same, right decision through every way in."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from functools import partial
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from typer.testing import CliRunner

from benchmarks.scenarios import TIME, generated
from fraudgate import (
    FraudgateError,
    Policy,
    Segmentation,
    calibrated_policy,
    predict_fraud,
    synthetic,
    write_policy,
)
from fraudgate.engine import Engine
from fraudgate.io.formats import read_contents
from fraudgate.io.frames import UTC_TIME
from fraudgate.io.input_file import read_file
from fraudgate.io.writing import to_messages
from fraudgate.offline.backtest import backtest, backtest_rows
from fraudgate.offline.predict import load_policy_and_model
from fraudgate.offline.scoring import decide_file, score_file
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.cli.main import app
from fraudgate_stream.cli.terminal import progress
from fraudgate_stream.kafka.records import Items, Record
from fraudgate_stream.operations.files import backtest_file
from fraudgate_stream.operations.sending import transaction_rows
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.screen.live_engine import LiveEngine
from fraudgate_stream.screen.message_engine import MessageEngine
from fraudgate_stream.serve.answering import answer
from fraudgate_stream.serve.batcher import events_in
from fraudgate_stream.serve.memory import AnswerMemory
from fraudgate_stream.settings import Settings
from fraudgate_stream.worker.worker import Worker
from testbed.checkout import Checkout

DAY = datetime(2026, 1, 31, tzinfo=UTC)
COMPARED = ["id", "time", "amount", "segment", "fraud_probability", "threshold", "action", "model"]
PREDICTED = ["fraud_probability", "threshold"]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


class Doors:
    """Each method decides with one pair of files, and returns decisions as plain dicts."""

    def __init__(self, thresholds, model_path=None, **fields):
        self.folder, self.paths = thresholds.parent, (model_path, thresholds)
        self.settings = Settings(fields=fields)
        blank = self.settings.blank_policy()
        self.policy, self.model = load_policy_and_model(thresholds, model_path, blank)

    def screener(self, events):
        if not hasattr(self, "engine"):  # kept, since it learns the layout of what it has seen
            self.engine = MessageEngine(self.policy, self.model, self.settings)
        values = (each if isinstance(each, bytes) else json.dumps(each).encode() for each in events)
        records = Items.of([Record(0, 0, None, value) for value in values])
        encoded = self.engine.decide(records, DAY)
        assert encoded.rejected == {}
        return _read(encoded.messages)

    def http(self, events):
        """What `serve` does with the body of a request, short of recording it."""
        live = SimpleNamespace(engine=self.engine, call=LiveEngine.call)
        memory, bodies = AnswerMemory(60, 1000), events_in(json.dumps(events).encode())
        answered = asyncio.run(answer(live, memory, bodies, np.zeros(len(bodies), int)))
        return _read(given.decision for given, _ in answered.outcomes)

    def predict(self, path):
        engine = Engine(self.policy, self.model, self.settings.fields)
        return _plain(decide_file(read_file(path, engine.fields), engine, DAY).joined().to_dicts())

    def replay(self, path):
        rows = transaction_rows(read_file(path, self.settings.fields))
        return self.screener(to_messages(rows.joined()).values)

    def predict_fraud(self, transactions):
        result = predict_fraud(transactions, *self.paths, self.settings.fields)
        columns = (
            result if isinstance(result, list) else {x: result[x].to_numpy() for x in PREDICTED}
        )
        return pl.DataFrame(columns).select(pl.col(PREDICTED).replace(np.inf, None)).to_dicts()

    def files(self, events):
        """The events as JSON Lines, CSV and Parquet. The last two need one spelling of each key."""
        (path := self.folder / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
        flat = pd.json_normalize([_as_objects(each) for each in events]).map(_unwrapped)
        flat.to_csv(path.with_suffix(".csv"), index=False)
        read_contents(path, ()).rows.joined().write_parquet(path.with_suffix(".parquet"))
        return [path.with_suffix(suffix) for suffix in (".jsonl", ".csv", ".parquet")]

    def agree_on(self, events):
        """The screener's decisions, once every other way in has given the same."""
        decisions = self.screener(events)
        assert [self.screener([event])[0] for event in events] == decisions
        # Over HTTP, each payment needs an id of its own.
        firsts = sorted({each["id"]: at for at, each in [*enumerate(decisions)][::-1]}.values())
        assert self.http([events[at] for at in firsts]) == [decisions[at] for at in firsts]
        for path in self.files(events):
            assert self.predict(path) == decisions, path.suffix
            assert self.replay(path) == decisions, path.suffix
        predictions = [{name: each[name] for name in PREDICTED} for each in decisions]
        frames = pd.DataFrame(events), pl.read_parquet(self.folder / "events.parquet")
        for transactions in (events, *frames):
            assert self.predict_fraud(transactions) == predictions
        return decisions


def _read(messages):
    decisions = map(json.loads, messages)
    return _plain([each | {"time": datetime.fromisoformat(each["time"])} for each in decisions])


def _plain(decisions):
    return [{name: each[name] for name in COMPARED} for each in decisions]


def _as_objects(value):
    """Keeps pandas from changing a column's type."""
    return {k: _as_objects(v) for k, v in value.items()} if isinstance(value, dict) else [value]


def _unwrapped(cell):
    return "" if not isinstance(cell, list) or cell[0] is None else str(cell[0])


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A user's own model and its thresholds, with the history that they were tuned on."""
    folder, random, count = tmp_path_factory.mktemp("parity"), np.random.default_rng(0), 4000
    rows = pd.DataFrame(
        {
            "id": [f"h{number}" for number in range(count)],
            "time": (DAY.timestamp() - random.integers(1, 10**6, count)).astype(int),
            "amount": random.lognormal(4, 1, count).round(2),
            "shop": random.choice(["travel", "5411", "true", "NA"], count),
            "Distance KM": np.where(
                random.random(count) < 0.2, np.nan, random.integers(0, 99, count)
            ),
            "card.kind": random.choice(np.array(["debit", "True", "7.0", np.nan], object), count),
        }
    )
    risk = (rows["Distance KM"] > 60) * 0.3 + (rows["card.kind"] == "True") * 0.2
    risk += (rows["card.kind"] == "7.0") * 0.1 + rows["card.kind"].isna() * 0.05
    rows["is_fraud"] = random.random(count) < risk * (1 + (rows["shop"] == "5411"))
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["card.kind"]), remainder="passthrough"
    )
    model = make_pipeline(encoder, HistGradientBoostingClassifier(max_iter=20, random_state=0))
    model.fit(rows[["amount", "Distance KM", "card.kind"]], rows["is_fraud"])
    model.fraudgate_ = {"format": 1, "optional": ["Distance KM", "card.kind"]}
    joblib.dump(model, folder / "model.joblib")
    rows.to_parquet(folder / "history.parquet")
    (folder / "fraudgate.toml").write_text('[fields]\nsegment = "shop"')
    paths = folder / "threshold.json", folder / "model.joblib"
    options = "--out", paths[0], "--model", paths[1], "--config", folder / "fraudgate.toml"
    run("tune", folder / "history.parquet", *options)
    return model, Doors(*paths, segment="shop")


ABSENT = object()
# Each value as the model and the thresholds know it, and the ways in which it may arrive.
SHOPS = {
    "travel": ["travel", " travel "],
    "5411": [5411, 5411.0, "5411", "5411.0"],
    "true": ["True", "true", "TRUE"],
    "NA": ["NA"],
    "new": ["new"],
    "*": [None, "", "NULL", "N/A", ABSENT],
}
CARD_KINDS = {
    "debit": ["debit", "debit "],
    "True": ["True", "true"],
    "7.0": [7, 7.0, "7", "7.0"],
    "gift": ["gift"],
    np.nan: [None, "", "NULL", "NA", "None", ABSENT],
}
TIME_SPELLINGS = [
    datetime.isoformat,
    lambda time: f"{time:%Y-%m-%dT%H:%M:%S}Z",
    lambda time: f"{time:%Y-%m-%d %H:%M:%S}",
    lambda time: f"{time + timedelta(hours=5.5):%Y-%m-%dT%H:%M:%S}+05:30",
    lambda time: f"{time:%d %b %Y %I:%M:%S %p}",
    lambda time: int(time.timestamp()),
    lambda time: str(int(time.timestamp())),
]


@st.composite
def payments(draw):
    """Events in many spellings, and what each of them means."""

    def spelled(meanings):
        meaning = draw(st.sampled_from(list(meanings)))
        return meaning, draw(st.sampled_from(meanings[meaning]))

    respell = draw(st.sampled_from([str, str.upper, str.title, lambda x: x.replace("_", "")]))
    events, meanings = [], []
    for number in range(draw(st.integers(1, 6))):
        time = DAY + timedelta(seconds=draw(st.sampled_from([0, 1, 43_200, 86_399])))
        spellings = [spell(time) for spell in TIME_SPELLINGS] + [20260131, "20260131"] * (
            time == DAY
        )
        amount, distance = draw(st.integers(0, 200_000)) / 100, draw(st.integers(-1, 99))
        shop, card_kind = spelled(SHOPS), spelled(CARD_KINDS)
        distances = [None, "", "NaN", ABSENT] if distance < 0 else [distance, f"{distance}.0"]
        event = {
            "id": draw(st.sampled_from([number, f"00{number}"])),
            "time": draw(st.sampled_from(spellings)),
            "amount": draw(st.sampled_from([amount, str(amount), f"${amount:,.2f}"])),
            "shop": shop[1] if number or shop[1] is not ABSENT else None,
            "distance_km": draw(st.sampled_from(distances)),
            "card": ABSENT if card_kind[1] is ABSENT else {respell("kind"): card_kind[1]},
            draw(st.sampled_from(["note", "memo"])): "unused",
        }
        events.append({respell(key): value for key, value in event.items() if value is not ABSENT})
        inputs = {"Distance KM": np.nan if distance < 0 else distance, "card.kind": card_kind[0]}
        meanings.append(
            {"id": str(event["id"]), "time": time, "amount": amount, "shop": shop[0]} | inputs
        )
    return events, pd.DataFrame(meanings).astype({"card.kind": object})


@settings(max_examples=60)
@given(payments())
def test_every_way_in_gives_the_models_score_and_the_segments_threshold(tuned, payments):
    (model, doors), (events, meant) = tuned, payments
    segmentation = doors.policy.segmentation
    bands = np.array(segmentation.bands)[segmentation.band_of(meant["amount"].to_numpy())]
    segments = list(meant["shop"] + "/" + bands)
    scores = model.predict_proba(meant[list(model.feature_names_in_)])[:, 1]
    blocked = scores >= [doors.policy.threshold_for(segment, DAY) for segment in segments]

    decisions = pd.DataFrame(doors.agree_on(events))

    for name in ("id", "time", "amount"):
        assert list(decisions[name]) == list(meant[name])
    assert list(decisions["segment"]) == segments
    assert list(decisions["fraud_probability"]) == pytest.approx(scores, abs=1e-12)
    assert list(decisions["action"] == "block") == list(blocked)


@settings(max_examples=12)
@given(payments())
def test_the_backtest_decides_its_first_day_as_the_screener_does(tuned, payments):
    (_, doors), (events, _) = tuned, payments
    history = pl.read_parquet(doors.folder / "history.parquet").write_ndjson()
    flat = read_contents(doors.files(events)[0], ()).rows.joined().write_ndjson()
    (path := doors.folder / "both.jsonl").write_text(history + flat)
    file, blank = read_file(path, doors.settings.fields), doors.settings.blank_policy()

    rows = backtest_rows(file, score_file(file, blank, doors.model), 10)
    result = backtest(rows, DAY, blank, doors.settings.recalibrate, doors.settings.limits)

    decisions = result.decisions.with_columns(model=pl.lit(doors.model.hash)).to_dicts()
    assert _plain(decisions) == doors.screener(events)


def ready_scores(folder, fields=(), **policy):
    write_policy(Policy(**{"default": 0.9} | policy), folder / "threshold.json")
    return Doors(folder / "threshold.json", **dict(fields))


PAYMENT = {"id": "a", "time": "2026-01-31T00:00:00Z", "amount": 60, "score": 0.5}
BY_SHOP = Segmentation(field="shop")


def test_names_match_in_any_letter_case(tmp_path):
    rows = synthetic.transactions(6000).select("time", "amount", "distance_km", "is_fraud")
    rows = rows.with_columns(
        is_fraud=(pl.col("distance_km") > 50).fill_null(False) & (pl.int_range(6000) % 4 > 0)
    )
    rows.rename(str.upper).write_csv(tmp_path / "rows.csv")
    run("train", tmp_path / "rows.csv", "--out", tmp_path, "--keep", "DISTANCE_KM")
    doors = Doors(tmp_path / "threshold.json", tmp_path / "model.joblib")

    far, unknown = doors.agree_on([PAYMENT | {"distance_km": 70}, PAYMENT])

    assert (far["action"], unknown["action"]) == ("block", "allow")


@pytest.mark.parametrize("named", ["5411", "5411.0"])
def test_a_whole_number_with_a_point_and_a_compact_date(tmp_path, named):
    doors = ready_scores(tmp_path, segmentation=BY_SHOP, thresholds={f"{named}/*": 0.1})

    (decision,) = doors.agree_on([PAYMENT | {"shop": "5411.0", "time": 20260131}])

    assert (decision["segment"], decision["time"]) == (f"{named}/50-100", DAY)
    assert decision["action"] == "block"


def test_seconds_that_count_from_zero_are_never_dates_in_a_file(tmp_path):
    doors, seconds = ready_scores(tmp_path), np.arange(20_250_000, 20_270_000, 131)
    pl.DataFrame([PAYMENT | {"time": int(each)} for each in seconds]).write_csv(tmp_path / "a.csv")

    decisions = doors.predict(tmp_path / "a.csv")

    assert [each["time"].timestamp() for each in decisions] == list(seconds)
    assert doors.replay(tmp_path / "a.csv") == decisions


@pytest.mark.parametrize("vector", [list, np.array, pd.Series, pl.Series])
def test_boolean_segments_from_the_library_are_those_of_events(tmp_path, vector):
    random = np.random.default_rng(0)
    scores, is_new = random.random(4000), random.random(4000) < 0.5
    labels = random.random(4000) < scores * np.where(is_new, 0.5, 0.05)
    blank = Policy(default=None, segmentation=BY_SHOP)
    policy = calibrated_policy(labels, scores, [60] * 4000, blank, values=vector(is_new.tolist()))
    doors = ready_scores(tmp_path, **dict(policy))

    decisions = doors.agree_on([PAYMENT | {"shop": True}, PAYMENT | {"shop": False}])

    assert [each["segment"] for each in decisions] == ["true/50-100", "false/50-100"]
    assert [each["threshold"] for each in decisions] == [
        policy.thresholds[each["segment"]] for each in decisions
    ]


def test_thresholds_stored_under_pythons_spelling_of_a_boolean_apply(tmp_path):
    doors = ready_scores(tmp_path, segmentation=BY_SHOP, thresholds={"True/*": 0.1})

    assert doors.agree_on([PAYMENT | {"shop": True}])[0]["action"] == "block"


def test_the_policy_says_which_field_is_the_amount(tmp_path):
    segmentation = Segmentation(amount_field="total_eur")
    doors = ready_scores(tmp_path, segmentation=segmentation, thresholds={"*/1000+": 0.1})

    (decision,) = doors.agree_on([PAYMENT | {"total_eur": 5000}])

    assert (decision["amount"], decision["action"]) == (5000, "block")


@pytest.mark.parametrize(("fields", "first"), [({}, "vendor"), ({"model": "by"}, "v7")])
def test_a_policy_may_name_a_ready_scorer(tmp_path, fields, first):
    doors = ready_scores(tmp_path, fields, model="vendor")

    decisions = doors.agree_on([PAYMENT | {"by": "v7"}, PAYMENT | {"by": None}])

    assert [each["model"] for each in decisions] == [first, "vendor"]


def test_a_models_thresholds_are_refused_for_ready_scores_everywhere(tmp_path):
    doors = ready_scores(tmp_path, model="0123456789abcdef")
    from_file = partial(doors.predict, doors.files([PAYMENT])[0])

    for decide in (
        lambda: doors.screener([PAYMENT]),
        from_file,
        lambda: doors.predict_fraud([PAYMENT]),
    ):
        with pytest.raises(FraudgateError, match="give that model's path"):
            decide()


def test_null_in_a_segment_column_is_a_gap(tmp_path):
    doors = ready_scores(tmp_path, {"segment": "shop"}, segmentation=BY_SHOP)

    decisions = doors.agree_on([PAYMENT | {"shop": "NULL"}, PAYMENT | {"shop": "NA"}])

    assert [each["segment"] for each in decisions] == ["*/50-100", "NA/50-100"]


def hour_and_day(frame):
    times = frame["time"].map(datetime.fromisoformat)
    return np.array([[time.hour, time.day] for time in times])


def test_a_model_that_reads_the_time_gets_iso_text_with_its_offset(tmp_path):
    times = pd.date_range("2026-01-01", periods=400, freq="125min").to_series(index=range(400))
    rows = pd.DataFrame({"id": range(400), "time": times.dt.strftime("%FT%T-05:00"), "amount": 5})
    rows["is_fraud"] = (times.dt.hour + times.dt.day > 40) ^ (rows["id"] % 9 == 0)
    model = make_pipeline(FunctionTransformer(hour_and_day), DecisionTreeClassifier(max_depth=4))
    joblib.dump(model.fit(rows[["time"]], rows["is_fraud"]), model_path := tmp_path / "m.joblib")
    european = rows.assign(time=times.dt.strftime("%d.%m.%Y %H:%M"))
    european.to_csv(file := tmp_path / "european.csv", index=False)
    run("tune", file, "--model", model_path, "--out", tmp_path / "threshold.json")
    doors, expected = (
        Doors(tmp_path / "threshold.json", model_path),
        model.predict_proba(rows)[:, 1],
    )

    from_file, from_events = doors.predict(file), doors.agree_on(rows[:20].to_dict("records"))

    assert doors.replay(file) == from_file
    assert [each["fraud_probability"] for each in from_file] == pytest.approx(expected)
    assert [each["fraud_probability"] for each in from_events] == pytest.approx(expected[:20])
    assert doors.screener(european[200:210].to_dict("records")) == from_file[200:210]


def test_commands_a_screener_and_serve_agree(tuned, deployment):
    _, doors = tuned
    model, thresholds = doors.paths
    deployment.configure(fields={"segment": "shop"}, model={"path": model})
    history = pl.read_parquet(doors.folder / "history.parquet")
    history.rename(str.upper).write_csv(deployment.folder / "rows.csv", null_value="NULL")
    deployment.run("thresholds", "publish", thresholds)
    deployment.start("screen")
    shop = Checkout(deployment)

    deployment.run("replay", "rows.csv")
    deployment.run("predict", "rows.csv", "--thresholds", thresholds, "--out", "out.jsonl")

    live = pl.DataFrame(deployment.read("decisions", len(history)), infer_schema_length=None)
    predicted = pl.read_ndjson(deployment.folder / "out.jsonl", infer_schema_length=None)
    assert live.select(COMPARED).sort("id").equals(predicted.select(COMPARED).sort("id"))
    assert set(live["action"]) == {"allow", "block"}

    parts = [shop.ready().decide(part.to_dicts()) for part in history.iter_slices(1000)]
    served = pl.DataFrame([each for part in parts for each in part], infer_schema_length=None)
    assert served.select(COMPARED).equals(predicted.select(COMPARED))


@pytest.mark.parametrize("enforced", [True, False])
def test_the_backtest_and_the_worker_publish_the_same_policies(deployment, enforced):
    scenario = generated(per_day=1500, history_days=10, days=10, median_delay_days=2).drift(-2)
    rows = scenario.rows.select(
        "id", "time", "amount", "score", "value", "label_time", is_fraud="label"
    )
    rows.write_parquet(file := deployment.folder / "rows.parquet")
    history, later = (rows.filter((scenario.start > TIME) == early) for early in (True, False))
    history.write_parquet(deployment.folder / "history.parquet")
    deployment.configure(
        fields={"segment": "value"},
        screen={"enforced": enforced},
        recalibrate={"report_delay_days": 2},
    )
    config, archive = deployment.settings, Archive(deployment.settings.archive)
    outputs = deployment.folder / "out.parquet", deployment.folder / "out.html"
    with progress() as step:
        result, _ = backtest_file(file, scenario.start.isoformat(), *outputs, config, step)

    def screen(rows, policy):
        rows.write_parquet(file)
        engine = Engine(policy, None, config.fields, enforced=enforced)
        decisions = decide_file(read_file(file), engine, datetime.now(UTC)).joined()
        archive.add_decisions(decisions)
        return decisions

    def report(rows, **fixed):
        labels = rows.select("id", "is_fraud", "label_time", source=pl.lit(None, pl.String))
        archive.add_labels(labels.with_columns(**{"final": False} | fixed))

    screen(history, config.blank_policy())
    report(history, final=True, label_time=pl.lit(None, UTC_TIME))
    deployment.run("tune", "history.parquet")
    deployment.run("thresholds", "publish", "threshold.json")
    worker, store, runs, stopped = Worker(config), PolicyStore(config), [], set()
    for day in range(10):
        morning = scenario.start + timedelta(day)
        if day:
            is_due = pl.col("label_time").is_between(morning - timedelta(1), morning, "left")
            report(later.filter(is_due, ~pl.col("id").is_in(list(stopped) or [""])))
            runs.append(worker.run_once().run)
        today = later.filter(TIME.is_between(morning, morning + timedelta(1), "left"))
        decisions = screen(today, store.current())
        stopped |= set(decisions.filter("is_fraud", "enforced")["id"])

    assert "published" in result.statuses
    for live, replayed in zip(runs, result.runs, strict=True):
        assert (live.status, live.evidence.fraud_labels) == (
            replayed.status,
            replayed.evidence.fraud_labels,
        )
        if live.move:
            assert live.move.policy.thresholds == pytest.approx(replayed.move.policy.thresholds)
    reported = later.filter(pl.col("label_time") < morning)
    all_labels = history["is_fraud"].sum() + len(reported)
    assert (result.runs[-1].evidence.fraud_labels == all_labels) == (not enforced)
