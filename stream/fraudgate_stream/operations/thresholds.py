"""The changes that an operator can make to the live policy."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, TypeAlias

from fraudgate.errors import FraudgateError
from fraudgate.learning.run import with_costs
from fraudgate.models.store import find_model, hash_of, models_in
from fraudgate.policy.costs import Cost, CostMatrix, parse_cost
from fraudgate.policy.file import read_policy
from fraudgate.policy.policy import Override, Policy
from fraudgate.policy.rules import Rule
from fraudgate.policy.segments import ANY, EVERYTHING, Segmentation, split_segment
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.kafka.reading import latest_decisions
from fraudgate_stream.operations import overrides
from fraudgate_stream.operations.editor import Change, Editor
from fraudgate_stream.operations.rates import with_rates_of
from fraudgate_stream.operations.swap import check_model, stored_model
from fraudgate_stream.settings import Settings

OverrideChoice: TypeAlias = Literal["keep", "drop"]
DECISIONS_TO_SAMPLE, UNARCHIVED_DECISIONS = 1000, 200_000
NO_SEGMENT_FIELD = "no segment field is configured; set [fields] segment, or use * for the value"


class Thresholds(Editor):
    def set(
        self,
        segment: str,
        threshold: float | None,
        reason: str,
        mode: overrides.Mode | None = None,
        expires: str | None = None,
        new: bool = False,
    ) -> Change:
        """Override a segment. `new` confirms a value that no traffic has."""
        if threshold is not None and not 0 <= threshold <= 1:
            raise FraudgateError(f"a threshold lies between 0 and 1, and {threshold} does not")
        policy = self.store.require()
        name = policy.segmentation.parse(segment)
        is_known = self._check_value(name, policy, new)
        override = Override(
            threshold=threshold,
            at_most=mode == "at_most",
            expires_at=overrides.parse_expiry(expires, datetime.now(UTC)) if expires else None,
            author=self.author,
            reason=reason.strip(),
        )
        one_way = mode is None and not self.dry_run
        change = self.amend(
            lambda live, now: overrides.with_override(live, name, override, now, one_way), reason
        )
        if not is_known:
            change.notes.append(f"Neither the policy nor the latest traffic has {name!r}.")
        if name == EVERYTHING and (others := len(change.after.overrides) - 1):
            change.notes.append(f"More specific overrides ({others}) still come before this one.")
        return change

    def _check_value(self, segment: str, policy: Policy, new: bool) -> bool:
        value = split_segment(segment)[0]
        if value in (ANY, *policy.segment_values):
            return True
        if policy.segmentation.field is None:
            raise FraudgateError(
                f"{segment!r} can match nothing: {NO_SEGMENT_FIELD}. "
                f"The bands are {', '.join(policy.segmentation.bands)}"
            )
        decisions = latest_decisions(self.settings, DECISIONS_TO_SAMPLE)
        seen = {split_segment(decision.segment)[0] for decision in decisions if decision.segment}
        # Before any traffic, only a likely misspelling can be told.
        if (
            new
            or value in seen
            or not (decisions or overrides.closest(value, policy.segment_values))
        ):
            return value in seen
        if not _has_had_traffic(self.settings, value):
            raise overrides.unknown_segment(segment, {*seen, *policy.segment_values})
        return True

    def enforce(self, enforced: bool, reason: str = "") -> Change:
        return self.amend(
            lambda live, _: live.replace(enforced=enforced),
            reason or ("Enforce blocks" if enforced else "Make blocks advisory"),
        )

    def clear(self, segment: str, reason: str = "") -> Change:
        def edit(live: Policy, now: datetime) -> Policy:
            return overrides.without_override(live, live.segmentation.parse(segment), now)

        return self.amend(edit, reason or f"Clear the override of {segment}")

    def unbound(self) -> Policy:
        return _unbound_policy(self.settings, self.store.in_force())

    def read_file(self, file: Path) -> Policy:
        return read_policy(file, self.unbound())

    def publish(self, offered: Policy, reason: str = "") -> Change:
        """Replace the learned thresholds. Overrides, rules, costs, mode and a pause stay."""
        model = _model_in_use(offered, self.settings, live := self.store.in_force())
        # Thresholds for this model must not be applied to one that was swapped in meanwhile.
        offered = offered.replace(model=model)
        return self._publish(offered, reason or "Publish thresholds", None, live)

    def publish_model(
        self, offered: Policy, reason: str = "", choice: OverrideChoice | None = None
    ) -> Change:
        """Switch to the model that `offered` names, which must already be in [model] path."""
        if offered.model is None or self.settings.model.path is None:
            raise FraudgateError(
                "a swap needs a [model] path, and thresholds that name their model"
            )
        find_model(self.settings.model.path, offered.model)
        live = self.store.in_force()
        if live is None and not self.dry_run:
            check_model(self.settings, offered)  # screeners load nothing before a policy
        return self._publish(offered, reason or f"Switch to model {offered.model}", choice, live)

    def publish_folder(
        self, folder: Path, reason: str = "", choice: OverrideChoice | None = None
    ) -> Change:
        """Switch to the model and thresholds that `train` wrote."""
        offered = self.read_file(folder / "threshold.json")
        files = {hash_of(file): file for file in models_in(folder)}
        if (file := files.get(offered.model or "")) is None:
            raise FraudgateError(
                f"the thresholds in {folder} were not tuned for a model there; "
                "`fraudgate tune --model` makes ones that are"
            )
        with stored_model(self.settings, file):
            return self.publish_model(offered, reason, choice)

    def _publish(
        self, offered: Policy, reason: str, choice: OverrideChoice | None, seen: Policy | None
    ) -> Change:
        def edit(live: Policy | None, now: datetime) -> Policy:
            if live and seen and live.model != seen.model:
                raise FraudgateError(f"the model has just changed to {live.model}; try again")
            offered.require_sound_costs(live)
            policy = _adapted(offered, self.settings, live)
            if live and live.model == policy.model and not policy.model_schema:
                policy = policy.replace(model_schema=live.model_schema)
            held = overrides.active_overrides(live, now) if live and choice != "drop" else {}
            if live and held and choice is None:
                _require_overrides_still_apply(live, policy)
            return policy.replace(overrides=held, rules=_kept_rules(live, policy, choice, now))

        change = self.apply(edit, reason)
        if offered.overrides and offered.overrides != change.after.overrides:
            change.notes.append("The file's overrides were left out; `thresholds set` makes them.")
        if offered.rules and offered.rules != change.after.rules:
            change.notes.append("The file's rules were left out; `rules add` makes them.")
        if offered.costs != change.after.costs:
            change.notes.append(
                "These thresholds were tuned for other costs than those in force, which the worker "
                "goes by; `thresholds costs` changes them."
            )
        return change

    def rollback(self, version: int | None = None, reason: str = "") -> Change:
        """Publish an earlier version again, by default the one before, and pause the worker."""
        live = self.store.require()
        if version is None and live.version == 1:
            raise FraudgateError("version 1 is the first, so there is none to go back to")
        target = self.store.get(live.version - 1 if version is None else version)
        _require_same_segments(
            target.segmentation, _unbound_policy(self.settings, live).segmentation
        )
        target = with_rates_of(target, live, other_first=False)
        if target.model == live.model and not target.model_schema:  # it is of format 1
            target = target.replace(model_schema=live.model_schema)
        change = self.apply(
            lambda _, now: target.replace(
                paused=True,
                overrides=overrides.active_overrides(target, now),
                rules=target.active_rules(now),
            ),
            f"Roll back to version {target.version}" + (f": {reason}" if reason else ""),
            based_on=live.version,
        )
        change.notes.append("The worker publishes nothing until it is resumed.")
        return change

    def resume(self, reason: str = "") -> Change:
        def edit(live: Policy, _: datetime) -> Policy:
            if not live.paused:
                raise FraudgateError("the worker is not paused")
            return live.replace(paused=False)

        return self.amend(edit, reason or "Let the worker publish again")

    def costs(self, cells: Mapping[str, Cost], segment: str | None, reason: str = "") -> Change:
        """Change some costs, everywhere or in one segment. No cells removes a segment's own."""
        if not (cells or segment):
            raise FraudgateError("name a cost to change, or a segment whose own costs to clear")
        # A number is kept as one, however it was typed.
        formulas = {cell: parse_cost(cell, cost) for cell, cost in cells.items()}
        cells = {cell: cells[cell] if t.rate else t.fee for cell, t in formulas.items()}

        def edit(policy: Policy, _: datetime) -> Policy:
            name = policy.segmentation.parse(segment or EVERYTHING)
            if name == EVERYTHING:
                return with_costs(policy, CostMatrix(**{**asdict(policy.costs), **cells}))
            segments = dict(policy.costs.segments)
            own = segments.pop(name, {})
            if cells:
                self._check_value(name, policy, new=bool(own))
                segments[name] = {**own, **cells}
            return with_costs(policy, replace(policy.costs, segments=segments))

        change = self.amend(edit, reason or "Change the costs")
        change.notes.append(
            "Thresholds follow the new costs at the worker's next run. "
            "If that would more than double the flags, it makes a proposal instead."
        )
        return change


def _has_had_traffic(settings: Settings, value: str) -> bool:
    """A rare value may lie further back than the latest decisions."""
    import polars as pl  # these are slow to import, and a usual value needs none

    from fraudgate_stream.archive.archive import Archive
    from fraudgate_stream.operations.recent_traffic import recent_decisions

    archive, has_it = Archive(settings.archive), pl.col("segment").str.starts_with(f"{value}/")
    with suppress(Unavailable), archive.errors():
        archived = archive.decisions.scan(archive.decisions.files())
        if len(archived.select("segment").filter(has_it).head(1).collect()):
            return True
    return bool(len(recent_decisions(settings, UNARCHIVED_DECISIONS).filter(has_it)))


def _kept_rules(
    live: Policy | None, policy: Policy, choice: OverrideChoice | None, now: datetime
) -> dict[str, Rule]:
    """A rule on the score is like an override: it was chosen for one model."""
    rules = live.active_rules(now) if live else {}
    if not (live and rules) or live.model == policy.model or choice == "keep":
        return rules
    from fraudgate.rules.conditions import fields_named  # slow to import

    on_score = [k for k, v in rules.items() if not v.action or "score" in fields_named(v.when)]
    if on_score and choice is None:
        raise FraudgateError(
            f"some rules ({', '.join(on_score[:5])}) were chosen for the old model's scores; run "
            "`fraudgate model publish DIR` with --keep-overrides or --drop-overrides"
        )
    return {name: rule for name, rule in rules.items() if name not in on_score}


def _require_overrides_still_apply(live: Policy, policy: Policy) -> None:
    if live.model != policy.model:
        raise FraudgateError(
            f"overrides are active ({', '.join(list(live.overrides)[:5])}), and were chosen for "
            "the old model's scores; run `fraudgate model publish DIR` with --keep-overrides or "
            "--drop-overrides"
        )
    if live.segmentation.field not in (None, policy.segmentation.field) or (
        live.segmentation.bands != policy.segmentation.bands
    ):
        raise FraudgateError("overrides are active on the old segments; clear them first")


def _unbound_policy(settings: Settings, live: Policy | None) -> Policy:
    """The segments and costs that a short form of `threshold.json` is read with."""
    blank = settings.blank_policy()
    if live is None:
        return blank
    configured = settings.fields.segment or settings.segments.model_fields_set
    segmentation = blank.segmentation if configured else live.segmentation
    return Policy(default=None, segmentation=segmentation, costs=live.costs)


def _model_in_use(offered: Policy, settings: Settings, live: Policy | None) -> str | None:
    """The model that these thresholds will apply to. Refuses those tuned for another."""
    path = settings.model.path
    if path is None:
        return offered.model or (live.model if live else None)  # a ready scorer's name
    if path.is_file():
        model: str | None = hash_of(path)
    else:
        model = live.model if live else hash_of(find_model(path, offered.model))
    if offered.model not in (None, model):
        raise FraudgateError(
            f"these thresholds belong to model {offered.model}, but the model in use is {model}; "
            "`fraudgate model publish DIR` switches model and thresholds together"
        )
    return model


def _adapted(offered: Policy, settings: Settings, live: Policy | None) -> Policy:
    """The offered thresholds, with the segments, costs, mode and pause in force."""
    unbound = _unbound_policy(settings, live)
    segmentation = unbound.segmentation
    if offered.segment_values and segmentation.field is None:
        raise FraudgateError(
            f"the thresholds name {offered.segment_values[0]!r}, but {NO_SEGMENT_FIELD}"
        )
    if offered.segmentation.field is None:  # thresholds by band alone apply to every value
        offered = offered.replace(
            segmentation=offered.segmentation.model_copy(update={"field": segmentation.field})
        )
    _require_same_segments(offered.segmentation, segmentation)
    if (live or settings.costs.model_fields_set) and offered.costs != unbound.costs:
        offered = with_costs(offered, unbound.costs)
    offered = with_rates_of(
        offered.replace(money=offered.money.under(settings.money)), live, other_first=True
    )
    return offered.replace(
        overrides={},
        paused=bool(live and live.paused),
        enforced=live.enforced if live else None,
        review=settings.review_for(offered),
    )


def _require_same_segments(offered: Segmentation, in_use: Segmentation) -> None:
    differences = [
        f"{name} is {value!r} there and {getattr(in_use, name)!r} here"
        for name, value in offered
        if value != getattr(in_use, name)
    ]
    if differences:
        raise FraudgateError(
            f"these thresholds are for other segments: {'; '.join(differences)}. "
            "Tune them with this configuration, or change [fields] and [segments] to match"
        )
