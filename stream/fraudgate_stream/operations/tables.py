"""Fitting a published table of thresholds to the installation that will use it."""

from fraudgate.errors import FraudgateError
from fraudgate.learning.run import with_costs
from fraudgate.models.store import find_model, hash_of
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import Segmentation
from fraudgate_stream.settings import Settings

NO_SEGMENT_FIELD = "no segment field is configured; set [fields] segment, or use * for the value"


def unbound_policy(settings: Settings, live: Policy | None) -> Policy:
    """What a short form of `threshold.json` leaves unsaid."""
    blank = settings.blank_policy()
    if live is None:
        return blank
    configured = settings.fields.segment or settings.segments.model_fields_set
    segmentation = blank.segmentation if configured else live.segmentation
    return Policy(default=None, segmentation=segmentation, costs=live.costs)


def model_in_use(table: Policy, settings: Settings, live: Policy | None) -> str | None:
    """The model that a table will serve. One tuned for another model is refused."""
    path = settings.model.path
    if path is None:
        return table.model or (live.model if live else None)  # a ready scorer's name
    if path.is_file():
        model: str | None = hash_of(path)
    else:
        model = live.model if live else hash_of(find_model(path, table.model))
    if table.model not in (None, model):
        raise FraudgateError(
            f"these thresholds belong to model {table.model}, but the model in use is {model}; "
            "`fraudgate model publish DIR` switches model and thresholds together"
        )
    return model


def fitted_table(table: Policy, settings: Settings, live: Policy | None) -> Policy:
    """The table, with the segments, costs and pause that are in force, and no overrides."""
    unbound = unbound_policy(settings, live)
    segmentation = unbound.segmentation
    if table.segment_values and segmentation.field is None:
        raise FraudgateError(
            f"the thresholds name {table.segment_values[0]!r}, but {NO_SEGMENT_FIELD}"
        )
    if table.segmentation.field is None:  # bands alone serve every value
        table = table.replace(
            segmentation=table.segmentation.model_copy(update={"field": segmentation.field})
        )
    require_same_segments(table.segmentation, segmentation)
    if (live or settings.costs.model_fields_set) and table.costs != unbound.costs:
        table = with_costs(table, unbound.costs)
    return table.replace(overrides={}, paused=bool(live and live.paused))


def require_same_segments(offered: Segmentation, in_use: Segmentation) -> None:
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
