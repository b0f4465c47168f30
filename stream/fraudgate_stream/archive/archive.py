"""The archive, as the rest of the service uses it."""

import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple

import polars as pl

from fraudgate.policy.policy import Policy
from fraudgate.records.decisions import Decision, Label
from fraudgate_stream.archive.profile_rows import PROFILE_ROWS
from fraudgate_stream.archive.rows import (
    DECISIONS,
    LABELS,
    earliest_first,
    latest_first,
    with_keys,
    with_payments,
)
from fraudgate_stream.archive.runs import RUNS, RecordedRun
from fraudgate_stream.archive.storage import archive_errors, open_storage
from fraudgate_stream.archive.summariser import Summariser, Tables, count_period
from fraudgate_stream.archive.summary import Layout, Summary
from fraudgate_stream.archive.table import Table
from fraudgate_stream.settings import ArchiveSettings

PAYMENTS_SHOWN = 10
ROWS_SHOWN = 20  # of each payment's decisions, and of its labels


class TransactionRecord(NamedTuple):
    """The decisions and labels of one id, from its newest payment back.

    Each payment's first decision and first label are those that count.
    """

    decisions: list[Decision]
    labels: list[Label]
    decision_payments: list[int]  # the payment of each, numbered from 1 in time order
    label_payments: list[int | None]  # None if it could be for any of them
    left_out: int = 0  # rows past `PAYMENTS_SHOWN` and `ROWS_SHOWN`


class Archive:
    """Safe to share between threads. An archive that does not exist yet reads as empty."""

    def __init__(self, settings: ArchiveSettings) -> None:
        self.settings = settings
        storage = open_storage(settings)
        self.decisions = Table(storage, "decisions", DECISIONS, "time")
        self.labels = Table(storage, "labels", LABELS, "label_time")
        self.run_log = Table(storage, "runs", RUNS, "at", may_go_back=True)
        self.profile_rows = Table(storage, "profiles", PROFILE_ROWS, "time", may_go_back=True)
        self.tables = self.decisions, self.labels, self.run_log, self.profile_rows
        self.summariser = Summariser(storage, Tables(self.decisions, self.labels))

    def errors(self) -> AbstractContextManager[None]:
        return archive_errors(self.settings.path)

    def create(self) -> None:
        with self.errors():
            for table in self.tables:
                table.create()

    def require_tables(self, versions: Mapping[str, int]) -> None:
        """Refuse an archive whose tables have not reached the versions that collectors wrote."""
        with self.errors():
            for table in self.tables:
                if table.name in versions:
                    table.require(versions[table.name])

    def add_decisions(self, decisions: pl.DataFrame, batch: uuid.UUID | None = None) -> None:
        absent = [name for name in ("offset", "rule", "shadow_rules") if name not in decisions]
        decisions = decisions.with_columns(**{x: pl.lit(None, DECISIONS[x]) for x in absent})
        with self.errors():
            self.decisions.append(with_keys(decisions), batch)

    def add_labels(self, labels: pl.DataFrame, batch: uuid.UUID | None = None) -> None:
        with self.errors():
            self.labels.append(with_keys(labels), batch)

    def add_profile_rows(self, rows: pl.DataFrame) -> None:
        with self.errors():
            self.profile_rows.append(rows)

    def last_profile_row(self) -> tuple[int, int]:
        """Its place in the log and its payment's number. The place is negative if there is none."""
        with self.errors():
            rows = self.profile_rows.scan(self.profile_rows.files())
            last = rows.select("place", "number").top_k(1, by="place").collect()
        return (last["place"][0], last["number"][0]) if len(last) else (-1, 0)

    def add_run(self, run: RecordedRun) -> None:
        with self.errors():
            self.run_log.append(run.as_row(), uuid.UUID(run.id))

    def lookup(self, id: str) -> TransactionRecord:
        key = with_keys(pl.DataFrame({"id": [id]}))["key"].item()
        with self.errors():
            decisions, labels = (
                table.scan(table.files()).filter(key=key, id=id).collect()
                for table in (self.decisions, self.labels)
            )
        decisions, labels = with_payments(decisions, labels.unique())
        fields = Decision.__struct_fields__
        decisions = earliest_first(decisions).unique(fields, keep="first", maintain_order=True)
        rows, payment = decisions.height + labels.height, pl.col("payment")
        is_recent = payment.is_null() | (payment + PAYMENTS_SHOWN > decisions["payment"].n_unique())
        decisions, labels = (
            each.filter(is_recent, pl.int_range(pl.len()).over(payment) < ROWS_SHOWN).sort(
                payment, descending=True, nulls_last=True, maintain_order=True
            )
            for each in (decisions, latest_first(labels))
        )
        return TransactionRecord(
            [Decision(*row) for row in decisions.select(fields).rows()],
            [Label(*row) for row in labels.select(Label.__struct_fields__).rows()],
            decisions["payment"].to_list(),
            labels["payment"].to_list(),
            rows - decisions.height - labels.height,
        )

    def summary(self, policy: Policy | None = None, window_days: int = 30) -> Summary:
        """Exact counts of the archive as it is now, in the policy's segments if one is given."""
        layout = layout_for(policy, window_days) if policy else Layout()
        with self.errors():
            return self.summariser.current(layout, any_layout=policy is None)

    def period(self, policy: Policy, days: range) -> Summary:
        """Like `summary`, for any days since 1970. This reads the whole archive."""
        with self.errors():
            return count_period(Tables(self.decisions, self.labels), layout_for(policy, 0), days)

    def runs(self, limit: int = 20) -> list[RecordedRun]:
        """The latest runs, newest first."""
        with self.errors():
            runs = self.run_log.scan(self.run_log.files())
            latest = runs.select(pl.col("at").top_k(limit).min()).collect().item()
            if latest is None:
                return []
            rows = runs.filter(pl.col("at") >= latest).unique("id").collect()
        records = rows.sort("at", descending=True)["record"].head(limit)
        return [RecordedRun.model_validate_json(record) for record in records]

    def latest_proposal(self) -> RecordedRun | None:
        """The newest run, if it waits for an operator."""
        return next((run for run in self.runs(1) if run.needs_operator), None)


def layout_for(policy: Policy, window_days: int) -> Layout:
    days = max(window_days + 1, Layout().days)
    return Layout(policy.segmentation.band_edges, days, frozenset(policy.segment_values))
