"""The promises, checked against the evidence. Nothing here comes from fraudgate's own code."""

from itertools import pairwise

import polars as pl

from faults.evidence import DECISION

PLACE = ["topic", "partition", "offset"]
UNREPORTED_SECONDS = 60


def broken_promises(evidence):
    """How many cases there are of each thing that must never happen."""
    checks = (_inputs, _decisions, _flags, _archive, _changes, _status, _logs)
    return {name: count for check in checks for name, count in check(evidence) if count}


def _missing(rows, among, on):
    return rows.join(among, on=on, how="anti", nulls_equal=True).height


def _inputs(e):
    payments, invalid = e.payments, e.invalid
    read = payments.height + invalid.filter(pl.col("topic").str.ends_with("transactions")).height
    yield "transactions sent and read back differ by", abs(e.sent - read)
    yield (
        "transactions with no decision",
        _missing(payments.filter(~pl.col("expired")), e.decisions, "id"),
    )
    yield "decisions on aborted or invalid input", _missing(e.decisions, payments, "id")
    yield (
        "invalid messages with no dead letter",
        _missing(invalid.filter(~pl.col("expired")), e.dead_letters, [*PLACE, "value"]),
    )
    yield "dead letters for valid input", _missing(e.dead_letters, invalid, PLACE)


def threshold_of(policy, value, band):
    """The most specific override, else the most specific learned threshold, else the default."""
    names = [f"{value}/{band}", f"{value}/*", f"*/{band}", "*/*"]
    table, overrides = policy["thresholds"], policy["overrides"]
    learned = next((table[name] for name in names if name in table), policy["default"])
    override = next((overrides[name] for name in names if name in overrides), None)
    if override is None:
        return learned
    if override["at_most"] and learned is not None:
        return min(learned, override["threshold"])
    return override["threshold"]


def _band(policy):
    edges = [0, *policy["segmentation"]["band_edges"]]
    names = [*(f"{low:g}-{high:g}" for low, high in pairwise(edges)), f"{edges[-1]:g}+"]
    passed = pl.sum_horizontal(pl.col("amount") >= edge for edge in edges[1:])
    return passed.replace_strict(dict(enumerate(names)))


def _decisions(e):
    payments = e.payments.with_columns(band=_band(e.policies[1]))
    segments = payments.select("category", "band").unique().rows()
    thresholds = pl.DataFrame(
        [
            (version, *segment, threshold_of(policy, *segment))
            for version, policy in e.policies.items()
            for segment in segments
        ],
        {"policy_version": int, "category": str, "band": str, "threshold": float},
        orient="row",
    )
    is_fraud = (pl.col("score") >= pl.col("threshold")).fill_null(False)
    for name, messages in (("decisions", e.decisions), ("flags", e.flags)):
        messages = messages.join(payments, on="id", how="semi")
        expected = (
            messages.select("id", "policy_version")
            .join(payments, on="id")
            .join(thresholds, on=["policy_version", "category", "band"])
            .select(
                *("id", "policy_version", "time", "amount", "threshold"),
                key="id",
                segment=pl.format("{}/{}", "category", "band"),
                fraud_probability="score",
                is_fraud=is_fraud,
                action=pl.when(is_fraud).then(pl.lit("block")).otherwise(pl.lit("allow")),
            )
        )
        yield f"{name} at odds with their policy", _missing(messages, expected, expected.columns)


def _flags(e):
    yield "blocks with no flag", _missing(e.decisions.filter(action="block"), e.flags, "id")
    yield "flags that are not blocks", e.flags.filter(pl.col("action") != "block").height


def _archive(e):
    for name, messages, rows in (
        ("decisions", e.decisions, e.archived_decisions),
        ("labels", e.labels, e.archived_labels),
    ):
        yield f"{name} missing from the archive", _missing(messages, rows, rows.columns)
        yield f"archived {name} that Kafka never held", _missing(rows, messages, rows.columns)
    decided = e.decisions.select("id").unique()
    latest = e.labels.sort("label_time").unique("id", keep="last")
    matched = latest.join(decided, on="id")
    expected = {
        "decisions": decided.height,
        "labelled": matched.height,
        "frauds": matched["is_fraud"].sum(),
        "unmatched_labels": latest.height - matched.height,
    }
    for name, count in expected.items():
        yield f"the archive's count of {name} is off by", abs(e.counts[name] - count)


def _changes(e):
    versions = list(range(1, max(e.policies) + 1))
    yield "versions missing from the journal", len(set(versions) - set(e.policies))
    yield "versions missing from the history", len(set(versions) - set(e.history))
    yield (
        "the live policy is not the journal's last",
        int(e.live_policy != e.policies[versions[-1]]),
    )
    yield "acknowledged changes lost", sum(not _was_kept(c, e.policies) for c in e.acknowledged)


def _was_kept(change, policies):
    """A change is in its version, and in each later one until another change takes its place."""
    if policies.get(change["version"], {}).get("reason") != change["reason"]:
        return False
    wanted = change["threshold"], change["mode"] == "at_most", change["reason"]
    for version in sorted(v for v in policies if v >= change["version"]):
        override = policies[version]["overrides"].get(change["segment"], {})
        if (override.get("threshold"), override.get("at_most"), override.get("reason")) != wanted:
            is_replaced = override.get("reason") == policies[version]["reason"]
            return version > change["version"] and is_replaced
    return True


def _status(e):
    """A wait counts if it was overdue before a good status was begun, and outlasted it."""
    good = e.statuses.filter("ok").sort("begun_ms")
    unreported = (
        _first_decisions(e.payments.filter(~pl.col("expired")), e.decisions)
        .with_columns(due_ms=pl.col("at_ms") + UNREPORTED_SECONDS * 1000)
        .sort("due_ms")
        .join_asof(good, left_on="due_ms", right_on="begun_ms", strategy="forward")
        .filter(pl.col("given_ms") < pl.col("decided_ms").fill_null(2**62))
    )
    yield f"waits over {UNREPORTED_SECONDS} s while status said all was well", unreported.height
    repeats = e.decisions.height - e.decisions["id"].n_unique()
    yield "repeated decisions, though status reported none", 0 if e.reports_of_repeats else repeats


def _first_decisions(payments, decisions):
    first = decisions.group_by("id").agg(decided_ms=pl.col("at_ms").min())
    return payments.join(first, on="id", how="left")


def _logs(e):
    leaks = [name for name, text in e.logs.items() if any(s in text for s in e.secrets)]
    yield "logs with a payload or a secret", len(leaks)


def duplicates(e):
    """What at-least-once delivery repeated."""
    per_id = e.decisions.group_by("id").agg(pl.col("action").n_unique())
    return {
        "repeated decisions": e.decisions.height - per_id.height,
        "ids decided both ways": per_id.filter(pl.col("action") > 1).height,
        "repeated flags": e.flags.height - e.flags["id"].n_unique(),
        "flags with no block": _missing(e.flags, e.decisions.filter(action="block"), "id"),
        "repeated dead letters": e.dead_letters.height - e.dead_letters.n_unique(PLACE),
        "repeated rows in the archive": e.archived_decisions.height
        - e.archived_decisions.n_unique(list(DECISION)),
    }


def waits(e):
    return waits_between(e.payments, e.decisions)


def waits_between(payments, decisions):
    """For each transaction, when the broker took it and how long until it had its decision."""
    decided = _first_decisions(payments, decisions).drop_nulls("decided_ms")
    return decided.select(
        at=pl.col("at_ms") / 1000, seconds=(pl.col("decided_ms") - pl.col("at_ms")) / 1000
    )
