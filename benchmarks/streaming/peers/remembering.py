"""The profile inputs, as the peers work them out. They know of no frauds, and no late payments."""

from array import array
from bisect import bisect_right
from datetime import datetime

DAY, NAN = 86_400, float("nan")
WINDOWS = (600, 3600, DAY, 7 * DAY, 30 * DAY)
KEYS = ("card", "shop")
NO_PAST = [0] * 10 + [NAN] * 7 + [0] * 4 + [NAN] * 3
NO_FRAUDS = (0, 0, 0, 0, 0, NAN, NAN)


def prepare(event):
    event["seconds"] = int(datetime.fromisoformat(event["time"]).timestamp())
    event["units"] = round(event["amount"] * 10_000)
    return event


def remember(state, event, key):
    """Put a key's inputs into the event. Its state is each payment's time and the total before."""
    now, units = event["seconds"], event["units"]
    if state is None:
        event[key + " inputs"] = NO_PAST
        return array("q", (now,)), array("q", (0, units))
    times, totals = state
    count, so_far, counts, sums, ratios = len(times), totals[-1], [], [], []
    for window in WINDOWS:
        low = bisect_right(times, now - window)
        total = so_far - totals[low]
        counts.append(count - low)
        sums.append(total / 10_000)
        ratios.append(units / total * (count - low) if total else NAN)
    event[key + " inputs"] = (
        [*counts, *sums, *ratios, now - times[-1], now - times[low], *NO_FRAUDS]
        if low < count
        else NO_PAST
    )
    if low:
        del times[:low], totals[:low]
    times.append(now)
    totals.append(so_far + units)
    return state


def inputs_of(event):
    days, seconds = divmod(event["seconds"], DAY)
    own = event["card inputs"] + event["shop inputs"]
    return [*own, seconds // 3600, (days + 3) % 7, event["amount"]]


def as_bytes(state):
    return state[0].tobytes() + state[1].tobytes()


def from_bytes(stored):
    if stored:
        both = array("q", stored)
        return both[: len(both) // 2], both[len(both) // 2 :]
    return None
