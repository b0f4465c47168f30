"""The report of `tune` and `train`: the trade-off behind the thresholds, on one page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from fraudgate.offline.assessment import Assessment
from fraudgate.offline.reports.page import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, chart, write_page
from fraudgate.offline.scored import Scored
from fraudgate.optimise.sweep import Point, Sweep, measure
from fraudgate.policy.policy import Policy
from fraudgate.types import Ints

CURVE_POINTS = 300
LISTED_SEGMENTS = 1000
MARKERS = {
    "Least cost": {"color": RED, "symbol": "circle"},
    "Best F1": {"color": GREEN, "symbol": "square"},
    "Best recall": {"color": ORANGE, "symbol": "triangle-up"},
    "Best precision": {"color": BLUE, "symbol": "diamond"},
}


def write_report(
    path: str | Path,
    assessment: Assessment,
    rows: Scored,
    policy: Policy,
    source: str,
    warnings: Sequence[str] = (),
    left_out: Mapping[str, str] | None = None,
) -> None:
    """`rows` are those that the assessment was made on, and `source` says where they are from."""
    ranking = rows.ranking(policy)
    sweep = measure(ranking, ranking.at_outline())
    best = (sweep.least_cost, sweep.best_f1, sweep.best_recall, sweep.best_precision)
    points = dict(zip(MARKERS, best, strict=True))
    drawn = _worth_drawing(sweep, best)
    curve = Sweep(*(values[drawn] for values in vars(sweep).values()))
    largest = sorted(assessment.segments, key=lambda segment: -segment.transactions)
    listed = {segment.segment for segment in largest[:LISTED_SEGMENTS]}
    write_page(
        path,
        "thresholds.html",
        title="Threshold report",
        source=source,
        warnings=warnings,
        left_out=left_out,
        policy=policy,
        assessment=assessment,
        segments=[segment for segment in assessment.segments if segment.segment in listed],
        points=points,
        markers=MARKERS,
        cost_chart=_cost_chart(curve, points, assessment),
        quality_chart=_quality_chart(curve, points),
        precision_recall_chart=_precision_recall_chart(curve, points, assessment),
    )


def _worth_drawing(sweep: Sweep, points: Sequence[Point]) -> Ints:
    """Breakpoints spread evenly along each axis, and the key points. Infinity is on no axis."""
    even = np.linspace(0, 1, CURVE_POINTS)
    chosen = (
        sweep.thresholds.searchsorted([*even, *(point.threshold for point in points)]),
        (-sweep.recall).searchsorted(-even),
        (-sweep.flag_rate).searchsorted(-even),
    )
    return np.unique(np.concatenate(chosen).clip(max=len(sweep) - 2))


def _marker(name: str, x: float, y: float) -> dict[str, Any]:
    marker = {**MARKERS[name], "size": 12, "line": {"color": "white", "width": 1.5}}
    position = {"x": [min(x, 1)], "y": [y], "cliponaxis": False}
    return {"name": name, "mode": "markers", "marker": marker, **position}


def _line(name: str, x: Any, y: Any, color: str, **style: Any) -> dict[str, Any]:
    return {"name": name, "mode": "lines", "x": x, "y": y, "line": {"color": color, **style}}


def _axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": title}, "range": [-0.01, 1.02], **options}


def _cost_chart(curve: Sweep, points: dict[str, Point], assessment: Assessment) -> Markup:
    tuned = assessment.tuned.cost
    # Flagging nearly everything can cost so much that it would flatten the part that matters.
    top = max(curve.cost[-1], tuned, *(each.cost for each in assessment.alternatives.values()))
    bottom = min(0, tuned, curve.cost.min())
    top += 0.25 * (top - bottom)
    markers = [_marker(name, p.threshold, p.cost) for name, p in points.items() if p.cost <= top]
    return chart(
        [
            _line("One threshold for all", curve.thresholds, curve.cost, BLUE),
            _line("Tuned thresholds", [0, 1], [tuned, tuned], PURPLE, dash="dash"),
            *markers,
        ],
        xaxis=_axis("Threshold", hoverformat=".3g", dtick=0.1),
        yaxis=_axis("Total cost", range=[bottom, top], hoverformat=",.0f"),
    )


def _quality_chart(curve: Sweep, points: dict[str, Point]) -> Markup:
    heights = {"Least cost": "f2", "Best F1": "f1", "Best recall": "recall"}
    markers = [
        _marker(name, point.threshold, getattr(point, heights.get(name, "precision")))
        | {"showlegend": False}
        for name, point in points.items()
    ]
    return chart(
        [
            _line("Precision", curve.thresholds, curve.precision, BLUE),
            _line("Recall", curve.thresholds, curve.recall, ORANGE),
            _line("F1", curve.thresholds, curve.f1, GREEN),
            _line("F2", curve.thresholds, curve.f2, RED),
            _line("Flag rate", curve.thresholds, curve.flag_rate, GREY, dash="dot"),
            *markers,
        ],
        xaxis=_axis("Threshold", hoverformat=".3g"),
        yaxis=_axis("", tickformat=".0%", hoverformat=".1%"),
    )


def _precision_recall_chart(
    curve: Sweep, points: dict[str, Point], assessment: Assessment
) -> Markup:
    tuned = {
        "name": "Tuned thresholds",
        "mode": "markers",
        "x": [assessment.tuned.recall],
        "y": [assessment.tuned.precision],
        "marker": {"color": PURPLE, "symbol": "star", "size": 15},
    }
    markers = [
        _marker(name, point.recall, point.precision) | {"showlegend": False}
        for name, point in points.items()
    ]
    return chart(
        [_line("One threshold for all", curve.recall, curve.precision, GREY), tuned, *markers],
        xaxis=_axis("Recall", tickformat=".0%", hoverformat=".1%"),
        yaxis=_axis("Precision", tickformat=".0%", hoverformat=".1%"),
    )
