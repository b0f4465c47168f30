"""Saved results as Markdown tables and as a chart.

python -m benchmarks.streaming.report RESULTS.json [CHART.svg]
"""

import json
import sys
from pathlib import Path
from statistics import median

from benchmarks.streaming import contenders, workloads

BAR, LABELS, PLOT, WIDTH = 22, 150, 440, 800
COLOURS = {"fraudgate": "#2563eb", "copy": "#e2e8f0"}


def _figures(runs, name="per_cpu_second"):
    return [run[name] for run in runs]


def _spread(values):
    return f"{median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})"


def _table(title, heads, rows):
    rows = [heads, *rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = (f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
    return "\n".join([title, "", *lines])


def tables(results):
    blocks = [results["machine"]]
    for workload, by_contender in results["throughput"].items():
        ours = by_contender.get("fraudgate")
        rows = [
            [
                contenders.TITLES[name],
                _spread(_figures(runs)),
                _spread(_figures(runs, "per_wall_second")),
                f"{max(_figures(runs, 'peak_mb')):.0f}",
                f"{median(_figures(ours)) / median(_figures(runs)):.2f}x" if ours else "",
            ]
            for name, runs in by_contender.items()
        ]
        heads = ["", "Events per CPU-second", "Events per wall second", "Peak MB", "fraudgate is"]
        blocks.append(_table(f"{workloads.TITLES[workload]}: median (range)", heads, rows))
    for rate, by_contender in results["latency"].items():
        rows = [[contenders.TITLES[name], *_latency(x)] for name, x in by_contender.items()]
        heads = ["", "p50 ms", "p99 ms", "p99 ms by repeat"]
        blocks.append(_table(f"Latency at {int(rate):,} events/s", heads, rows))
    if adoption := results.get("adoption"):
        blocks.append(
            "From publishing a threshold to the first decision under it, {publications} times at "
            "{rate:,} events/s: p50 {p50_ms:.1f} ms, p99 {p99_ms:.1f} ms "
            "(p99 {after_acknowledgement[p99_ms]:.1f} ms from when it was acknowledged)".format(
                **adoption
            )
        )
    if memory := results.get("memory"):
        peaks = ", ".join(f"{peak:.0f}" for peak in memory["mb_by_tenth"])
        blocks.append(f"Screener MB in each tenth of {memory['events']:,} events: {peaks}")
    return "\n\n".join(blocks)


def _latency(figures):
    if figures is None:
        return ["falls behind", "", ""]
    by_repeat = ", ".join(f"{p99:.1f}" for p99 in figures["p99_ms_by_repeat"])
    return [f"{figures['p50_ms']:.1f}", f"{figures['p99_ms']:.1f}", by_repeat]


def chart(results):
    """A group of bars for each workload, each group on its own scale."""
    heading = "Events per CPU-second: median and range"
    parts, y = [f'<text x="16" y="28" font-size="17" font-weight="600">{heading}</text>'], 36
    for workload, by_contender in results["throughput"].items():
        y += 26
        parts.append(f'<text x="16" y="{y}" font-weight="600">{workloads.TITLES[workload]}</text>')
        y += 8
        rates = {name: _figures(runs) for name, runs in by_contender.items()}
        scale = PLOT / max(map(max, rates.values()))
        for name in sorted(rates, key=lambda name: (name == "copy", -median(rates[name]))):
            low, middle, high = (scale * pick(rates[name]) for pick in (min, median, max))
            note = " (decides nothing)" if name == "copy" else ""
            parts.append(
                f'<g transform="translate({LABELS} {y})">'
                f'<text x="-8" y="13" text-anchor="end">{contenders.TITLES[name]}</text>'
                f'<rect width="{middle:.1f}" height="17" fill="{COLOURS.get(name, "#94a3b8")}"/>'
                f'<path d="M{low:.1f} 8.5H{high:.1f}" stroke="#0f172a"/>'
                f'<text x="{high + 6:.1f}" y="13">{median(rates[name]):,.0f}{note}</text></g>'
            )
            y += BAR
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 14}" role="img" '
        f'font-family="system-ui, sans-serif" font-size="13" fill="#0f172a">'
        f'<title>{heading}</title><rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


if __name__ == "__main__":
    saved = json.loads(Path(sys.argv[1]).read_text())
    print(tables(saved))
    for path in sys.argv[2:]:
        Path(path).write_text(chart(saved))
