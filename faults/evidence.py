"""What a run left behind, read with librdkafka and deltalake and none of fraudgate's code."""

import io
import json
from dataclasses import dataclass
from itertools import islice

import polars as pl

RECORD = {
    "partition": pl.Int64,
    "offset": pl.Int64,
    "at_ms": pl.Int64,
    "key": pl.String,
    "value": pl.Binary,
}
TIME = pl.Datetime("us", "UTC")
DECISION = {
    "id": pl.String,
    "time": pl.String,
    "amount": pl.Float64,
    "segment": pl.String,
    "fraud_probability": pl.Float64,
    "threshold": pl.Float64,
    "is_fraud": pl.Boolean,
    "action": pl.String,
    "policy_version": pl.Int64,
    "decided_at": pl.String,
}
PAYMENT = {"time": pl.Int64, "amount": pl.Float64, "score": pl.Float64, "category": pl.String}
LABEL = {"id": pl.String, "is_fraud": pl.Boolean, "label_time": pl.Int64}
LETTER = {"topic": pl.String, "partition": pl.Int64, "offset": pl.Int64, "value": pl.String}


@dataclass
class Evidence:
    sent: int
    payments: pl.DataFrame  # the valid transactions
    labels: pl.DataFrame  # the valid labels
    invalid: pl.DataFrame  # the rest of both topics
    decisions: pl.DataFrame
    flags: pl.DataFrame
    dead_letters: pl.DataFrame
    archived_decisions: pl.DataFrame
    archived_labels: pl.DataFrame
    policies: dict  # by version
    acknowledged: list
    # What fraudgate says of itself
    statuses: pl.DataFrame
    reports_of_repeats: list
    counts: dict
    live_policy: dict
    history: list
    logs: dict
    secrets: list


def read_topic(deployment, topic, partition=None):
    records = (
        (r.partition(), r.offset(), r.timestamp()[1], (r.key() or b"").decode(), r.value())
        for r in deployment.records(topic)
        if partition in (None, r.partition())
    )
    chunks = iter(lambda: list(islice(records, 100_000)), [])
    frames = [pl.DataFrame(rows, RECORD, orient="row") for rows in chunks]
    return pl.concat([pl.DataFrame(schema=RECORD), *frames])


def _decoded(records, schema):
    if records.is_empty():
        return pl.DataFrame(schema=schema)
    return pl.read_ndjson(io.BytesIO(b"\n".join(records["value"])), schema=schema)


def read_decisions(deployment, topic="decisions"):
    records = read_topic(deployment, topic)
    times = pl.col("time", "decided_at").str.to_datetime("%+", time_unit="us", time_zone="UTC")
    return _decoded(records, DECISION).with_columns(times, records["key"], records["at_ms"])


def _archived(system, name, like):
    options = system.s3.storage_options() if system.plan.on_cluster else None
    table = pl.read_delta(
        f"{system.deployment.settings.archive.path}/{name}", storage_options=options
    )
    return table.select(name for name in like if name in table.columns)


def _policies(deployment):
    """Of two records with one version, the first is the one that was published."""
    documents = map(json.loads, read_topic(deployment, "policies")["value"].reverse())
    return {document["version"]: document for document in documents}


def gather(system):
    deployment, is_invalid = system.deployment, pl.col("key").str.starts_with("bad-")
    inputs, labels = (read_topic(deployment, topic) for topic in ("transactions", "labels"))
    if system.expired is not None:
        inputs = pl.concat([inputs, system.expired]).unique(["partition", "offset"])
    lost = system.lost_to_retention
    inputs = inputs.with_columns(
        expired=(pl.col("partition") == 0) & pl.col("offset").is_between(lost.start, lost.stop - 1)
    )
    valid = inputs.filter(~is_invalid)
    invalid = [
        records.filter(is_invalid).with_columns(topic=pl.lit(deployment.topic(topic)))
        for topic, records in (
            ("transactions", inputs),
            ("labels", labels.with_columns(expired=False)),
        )
    ]
    letters = _decoded(read_topic(deployment, "dead_letters"), LETTER)
    return Evidence(
        sent=system.traffic.total,
        payments=_decoded(valid, PAYMENT).with_columns(
            valid["at_ms"], valid["expired"], time=_from_epoch("time"), id=valid["key"]
        ),
        labels=_decoded(labels.filter(~is_invalid), LABEL).with_columns(_from_epoch("label_time")),
        invalid=pl.concat(invalid),
        decisions=read_decisions(deployment),
        flags=read_decisions(deployment, "flags"),
        dead_letters=letters.with_columns(pl.col("value").str.decode("base64")),
        archived_decisions=_archived(system, "decisions", DECISION),
        archived_labels=_archived(system, "labels", LABEL),
        policies=_policies(deployment),
        acknowledged=system.acknowledged(),
        statuses=system.watcher.statuses(),
        reports_of_repeats=sorted(system.watcher.reports_of_repeats),
        counts=deployment.json("recalibrate", "--once", "--dry-run")["counts"],
        live_policy=deployment.json("thresholds", "show"),
        history=[v["version"] for v in deployment.json("thresholds", "history", "--limit", 10_000)],
        logs={process.log_path.name: process.log() for process in deployment.processes},
        secrets=system.secrets,
    )


def _from_epoch(column):
    return (pl.col(column) * 1_000_000).cast(TIME)
