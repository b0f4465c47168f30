"""Reading and changing the lists that rules name."""

import heapq
import math
import re
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import msgspec
from pydantic import BaseModel, Field

from fraudgate.errors import FraudgateError
from fraudgate.io.list_file import MAX_LIST_VALUES, TOO_MANY_VALUES, list_values
from fraudgate.policy.rules import LIST_NAME, as_text
from fraudgate.records.batch import MAX_KEY_LENGTH
from fraudgate.rules.conditions import lists_named
from fraudgate_stream.kafka.list_topic import FORMAT, ListAction, ListChange, ListTopic, with_lists
from fraudgate_stream.operations.editor import MAX_REASON_LENGTH
from fraudgate_stream.operations.overrides import parse_expiry
from fraudgate_stream.policy_store.journal import latest_journalled
from fraudgate_stream.settings import Settings

MAX_LISTS = 100
ENOUGH_TO_MISS = 10  # values
QUICK_TO_READ = 20_000  # values. A small addition to a longer list does not read it
EXPIRED_KEPT = 1000  # more are removed by the next change that reads the list


class UnknownList(FraudgateError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"there is no list {name!r}; `fraudgate lists list` shows those that exist, and "
            "`fraudgate lists add` or `import` makes one"
        )


class ListEdit(BaseModel):
    list: str
    action: ListAction
    at: datetime
    author: str
    reason: str
    expires_at: datetime | None = Field(description="Of the values that it added or renewed")
    added: int = Field(description="Where `size` is null, some may have been on the list already")
    renewed: int = Field(description="Were on the list already, with another expiry")
    removed: int
    size: int | None = Field(description="Afterwards; null if the list was not counted")
    finished: bool = Field(description="False while it runs, and for good if it was interrupted")

    @classmethod
    def of(cls, change: ListChange) -> Self:
        return cls(**msgspec.structs.asdict(change))


class ListSummary(BaseModel):
    name: str
    size: int = Field(description="At the last change. Values may have expired since")
    counted: bool = Field(description="False if `size` may count a value twice")
    last_change: ListEdit
    rules: list[str] = Field([], description="Those in force that name it")


class ListValue(BaseModel):
    value: str
    expires_at: datetime | None


class ListContents(BaseModel):
    name: str
    matches: int = Field(description="Of those asked for, or else of all, that have not expired")
    values: list[ListValue] = Field(description="The first of them, in order")


def read_lists(
    settings: Settings, names: Iterable[str], missing_ok: bool = False
) -> dict[str, dict[str, float]]:
    """By list, each value's expiry in epoch seconds. With no names, this needs no topic."""
    if not (names := sorted(names)):
        return {}
    copies = with_lists(settings, lambda topic: topic.copies(names))
    for name, copy in copies.items():
        if not (copy.exists or missing_ok):
            raise UnknownList(name)
    return {name: copy.values for name, copy in copies.items() if copy.exists}


def read_list_file(path: Path, column: str | None = None) -> dict[str, float]:
    """A file as a list whose values never expire."""
    return dict.fromkeys(list_values(Path(path), column), math.inf)


def all_lists(settings: Settings) -> list[ListSummary]:
    summaries = _summaries(with_lists(settings, ListTopic.changes))
    for name, rules in _rules_by_list(settings).items():
        if name in summaries:
            summaries[name].rules = rules
    return [summaries[name] for name in sorted(summaries)]


def list_history(settings: Settings, name: str | None = None, limit: int = 20) -> list[ListEdit]:
    """Newest first. A deleted list keeps its history."""
    changes = [x for x in with_lists(settings, ListTopic.changes) if name in (None, x.list)]
    if name and not changes:
        raise UnknownList(name)
    return [ListEdit.of(change) for change in changes[::-1][:limit]]


def show_list(
    settings: Settings, name: str, values: Sequence[str] = (), limit: int = 20
) -> ListContents:
    """A list's values, or those of the given ones that are on it."""
    only = set(_spelled(values)) if values else None
    copy = with_lists(settings, lambda topic: topic.copies([name], only))[name]
    if not copy.exists:
        raise UnknownList(name)
    live = _unexpired(copy.values)
    first = [
        ListValue(value=value, expires_at=_as_time(live[value]))
        for value in heapq.nsmallest(limit, live)
    ]
    return ListContents(name=name, matches=len(live), values=first)


@dataclass
class ListEditor:
    """Changes lists in one person's name."""

    settings: Settings
    author: str

    def add(
        self, name: str, values: Sequence[str], reason: str = "", expires: str | None = None
    ) -> ListEdit:
        """A value that is there already takes the new expiry."""
        return self._put(self._change(name, "add", reason, expires), _spelled(values))

    def import_file(
        self,
        name: str,
        path: Path,
        column: str | None = None,
        replace: bool = False,
        reason: str = "",
        expires: str | None = None,
        confirmed: bool = False,
    ) -> ListEdit:
        change = self._change(name, "replace" if replace else "import", reason, expires)
        return self._put(change, list_values(path, column), may_shrink=confirmed or not replace)

    def remove(self, name: str, values: Sequence[str], reason: str = "") -> ListEdit:
        change, unwanted = self._change(name, "remove", reason), set(_spelled(values))

        async def remove(topic: ListTopic) -> None:
            if (summary := _summaries(await topic.changes()).get(name)) is None:
                raise UnknownList(name)
            is_short = summary.size <= QUICK_TO_READ
            held = (await topic.copies([name], None if is_short else unwanted))[name].values
            if not (found := unwanted & held.keys()):
                raise FraudgateError(f"list {name!r} has none of these values")
            change.removed = len(found)
            change.size = len(_unexpired(held).keys() - found) if is_short else None
            await topic.write(change, dict.fromkeys(found))

        with_lists(self.settings, remove)
        return ListEdit.of(change)

    def delete(self, name: str, reason: str = "") -> ListEdit:
        change = self._change(name, "delete", reason)

        async def delete(topic: ListTopic) -> None:
            copy = (await topic.copies([name]))[name]
            if not (copy.exists or copy.values):  # an interrupted first import leaves values
                raise UnknownList(name)
            if rules := _rules_by_list(self.settings).get(name):
                raise FraudgateError(
                    f"rules name list {name!r} ({', '.join(rules)}); remove them first"
                )
            change.removed, change.size = len(_unexpired(copy.values)), 0
            await topic.write(change, dict.fromkeys(copy.values))

        with_lists(self.settings, delete)
        return ListEdit.of(change)

    def _change(
        self, name: str, action: ListAction, reason: str, expires: str | None = None
    ) -> ListChange:
        if not re.fullmatch(LIST_NAME, name):
            raise FraudgateError(
                f"{name[:80]!r} cannot name a list; use a letter, and then up to 59 letters, "
                "digits or underscores"
            )
        if len(reason) > MAX_REASON_LENGTH:
            raise FraudgateError(f"the reason is longer than {MAX_REASON_LENGTH} characters")
        _require_text("the reason or the author", reason + self.author)
        now = datetime.now(UTC)
        return ListChange(
            FORMAT,
            list=name,
            action=action,
            at=now,
            author=self.author,
            reason=reason.strip(),
            expires_at=parse_expiry(expires, now) if expires else None,
        )

    def _put(
        self, change: ListChange, values: Collection[str], may_shrink: bool = True
    ) -> ListEdit:
        expiry = change.expires_at.timestamp() if change.expires_at else math.inf

        async def put(topic: ListTopic) -> None:
            summaries = _summaries(await topic.changes())
            if (summary := summaries.get(change.list)) is None and len(summaries) >= MAX_LISTS:
                raise FraudgateError(f"there can be {MAX_LISTS} lists; delete one first")
            size, count = summary.size if summary else 0, len(values)
            if not may_shrink and 2 * count < size >= ENOUGH_TO_MISS:
                raise FraudgateError(
                    f"this would replace {size:,} values with {count:,}, which cannot be undone; "
                    "check the file and the column, and if they are right, confirm it (--confirm)"
                )
            if change.action == "add" and count <= QUICK_TO_READ < size <= MAX_LIST_VALUES - count:
                change.added = count
                await topic.write(change, dict.fromkeys(values, expiry))
            else:
                held = (await topic.copies([change.list]))[change.list].values
                await topic.write(change, _differences(change, held, values, expiry))

        with_lists(self.settings, put)
        return ListEdit.of(change)


def _differences(
    change: ListChange, held: dict[str, float], values: Collection[str], expiry: float
) -> dict[str, float | None]:
    """What to write, which is also counted into `change`. Removals come last."""
    live = _unexpired(held)
    writes: dict[str, float | None] = {x: expiry for x in values if live.get(x) != expiry}
    change.renewed = sum(value in live for value in writes)
    change.added = len(writes) - change.renewed
    if change.action == "replace":
        unwanted = held.keys() - values
        change.removed = sum(value in live for value in unwanted)
    elif len(held) - len(live) > EXPIRED_KEPT:
        unwanted = held.keys() - live.keys() - writes.keys()
    else:
        unwanted = set()
    change.size = len(live) + change.added - change.removed
    if change.size > MAX_LIST_VALUES:
        raise FraudgateError(f"{TOO_MANY_VALUES}, and this would make {change.size:,}")
    writes.update(dict.fromkeys(unwanted))
    return writes


def _summaries(changes: Iterable[ListChange]) -> dict[str, ListSummary]:
    """The lists that exist, from their history alone."""
    sizes: dict[str, int] = {}
    latest: dict[str, ListChange] = {}
    for change in changes:
        name = change.list
        if change.finished and change.size is not None:
            sizes[name] = change.size
        else:
            removed = change.removed if change.finished else 0
            sizes[name] = max(0, sizes.get(name, 0) + change.added - removed)
        if change.finished and change.action == "delete":
            latest.pop(name, None)
        elif change.finished or name in latest:
            latest[name] = change
    return {
        name: ListSummary(
            name=name,
            size=sizes[name],
            counted=change.finished and change.size is not None,
            last_change=ListEdit.of(change),
        )
        for name, change in latest.items()
    }


def _rules_by_list(settings: Settings) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    if policy := latest_journalled(settings):
        for name, rule in policy.active_rules(datetime.now(UTC)).items():
            for named in lists_named(policy.model_copy(update={"rules": {name: rule}})):
                found.setdefault(named, []).append(name)
    return found


def _spelled(values: Sequence[str]) -> list[str]:
    """Each typed value once, as rules compare it. An error gives its place, and never the value."""
    if not 0 < len(values) <= MAX_LIST_VALUES:
        raise FraudgateError(TOO_MANY_VALUES if values else "give at least one value")
    texts = []
    for place, value in enumerate(values, 1):
        if len(value) > MAX_KEY_LENGTH:
            raise FraudgateError(f"value {place} is longer than {MAX_KEY_LENGTH} characters")
        _require_text(f"value {place}", value)
        if (text := as_text(value)) is None:
            raise FraudgateError(f"value {place} is blank, or a word for a gap such as NULL")
        texts.append(text)
    return list(dict.fromkeys(texts))


def _require_text(what: str, text: str) -> None:
    try:
        text.encode()
    except UnicodeError:
        raise FraudgateError(f"{what} is not valid Unicode") from None


def _unexpired(values: dict[str, float]) -> dict[str, float]:
    now = time.time()
    if min(values.values(), default=math.inf) > now:
        return values
    return {value: expiry for value, expiry in values.items() if expiry > now}


def _as_time(expiry: float) -> datetime | None:
    return None if expiry == math.inf else datetime.fromtimestamp(expiry, UTC)
