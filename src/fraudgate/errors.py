"""Errors that the person running fraudgate can put right."""

from typing import TYPE_CHECKING

from pydantic import ValidationError

if TYPE_CHECKING:
    import polars as pl


class FraudgateError(ValueError):
    """Bad input or an unmet condition. The message names the cause and needs no traceback."""


class BadRows(FraudgateError):
    """A file's rows that cannot be used, by their numbers. The message names the first."""

    def __init__(self, message: str, numbers: "pl.Series") -> None:
        super().__init__(message)
        self.numbers = numbers


def describe_invalid(error: ValidationError) -> str:
    """List each invalid field with its cause. The values stay out, since they may be secret."""
    causes = []
    for detail in error.errors():
        place = ".".join(map(str, detail["loc"]))
        cause = detail["msg"].removeprefix("Value error, ")
        if detail["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            cause = "unknown key"
        causes.append(f"{place}: {cause}" if place else cause)
    return "; ".join(causes)


def printable(text: object) -> str:
    """Users' text must not be able to steer the terminal, or to forge a line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
