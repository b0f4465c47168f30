"""A few bad rows are set aside, as the screener sets aside bad events. More refuse the file."""

from collections.abc import Callable
from typing import TypeVar

from fraudgate.errors import BadRows, FraudgateError
from fraudgate.io.input_file import InputFile

Result = TypeVar("Result")
LISTED_ROWS = 50


def most_set_aside(rows: int) -> int:
    """One row in 1,000. A small file may lose up to 5, but never over one in 100."""
    return max(rows // 1000, min(5, rows // 100))


def setting_aside(file: InputFile, job: Callable[[InputFile], Result]) -> tuple[Result, list[str]]:
    """Do the job without the rows that stop it. The warnings say which those were, and why."""
    total, count, warnings = len(file), 0, list[str]()
    while True:
        try:
            return job(file), warnings
        except BadRows as bad:
            count += len(bad.numbers)
            if count > (most := most_set_aside(total)):
                many = f". At least {count:,} rows are bad, and only {most:,} may be set aside"
                raise FraudgateError(f"{bad}{many if most else ''}") from None
            listed = ", ".join(map(str, bad.numbers[:LISTED_ROWS]))
            more = ", ..." if len(bad.numbers) > LISTED_ROWS else ""
            rows = "1 row" if len(bad.numbers) == 1 else f"{len(bad.numbers):,} rows"
            warnings.append(f"Set aside {rows} ({listed}{more}). The first: {bad}.")
            file = file.without(bad.numbers)
