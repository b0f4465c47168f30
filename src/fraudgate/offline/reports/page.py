"""The page that every report shares: its style, its charts and its ways of writing numbers."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from pydantic_core import to_json

from fraudgate.formatting import money, percent, score

BLUE, ORANGE, GREEN, PURPLE, RED, GREY = (
    "#2458d3", "#d9730d", "#12805c", "#8347b9", "#c9303e", "#7a8496",
)  # fmt: skip

_AXIS = {"gridcolor": "#eceff4", "zeroline": False, "automargin": True}
_LAYOUT = {
    "font": {"family": "system-ui, sans-serif", "size": 13, "color": "#3c4657"},
    "colorway": [BLUE, ORANGE, GREEN, PURPLE, RED, GREY],
    "margin": {"l": 10, "r": 16, "t": 10, "b": 10},
    "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
    "xaxis": _AXIS,
    "yaxis": _AXIS,
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("fraudgate.offline.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(money=money, percent=percent, score=score, count="{:,.0f}".format)


def chart(traces: list[dict[str, Any]], **layout: Any) -> Markup:
    """A plotly chart from plain traces and layout keys. Arrays may be numpy or polars.

    Plotly reads some tags in its labels, so pass users' text through `html.escape` first.
    """
    figure = {"data": traces, "layout": {"template": {"layout": _LAYOUT}, **layout}}
    encoded = to_json(figure, inf_nan_mode="null", fallback=lambda x: np.asarray(x).tolist())
    return Markup('<div class="chart" data-figure="{}"></div>').format(encoded.decode())


def write_page(path: str | Path, template: str, **context: Any) -> None:
    """Render a template from `templates/`. Its base, `page.html`, needs `title` and `warnings`."""
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    page = _TEMPLATES.get_template(template).render(plotly=Markup(plotly), **context)
    Path(path).write_text(page, encoding="utf-8")
