"""The bytes inside a file: plain, gzipped, zipped, or a workbook's sheet as CSV."""

import csv
import gzip
import io
import zipfile
from collections.abc import Collection
from pathlib import Path, PurePath
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from fraudgate.errors import FraudgateError
from fraudgate.io.delimited import HEADER_SEARCH_LINES
from fraudgate.records.values import loosely

ANY_EXPANSION_BYTES = 256 * 2**20
MOST_EXPANSION = 100  # beyond that size. Real payments shrink 5 to 30 times
TOO_EXPANSIVE = (
    f"it expands to over {MOST_EXPANSION} times its size, and to over "
    f"{ANY_EXPANSION_BYTES >> 20} MB; if that is as it should be, unpack it first"
)
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_EXACT_IN_A_SHEET = 1e15


def unpacked(path: Path, expected: Collection[str]) -> tuple[str, bytes]:
    """The content, and the name that tells its format. `expected` columns pick a sheet."""
    name, data = PurePath(path.name.lower()), path.read_bytes()
    if name.suffix == ".gz":
        name, data = name.with_suffix(""), _gunzipped(data)
    elif name.suffix == ".zip":
        name, data = _only_member(data)
    if name.suffix in WORKBOOKS:
        return "sheet.csv", _sheet(data, expected)
    return name.name, data


def is_data(name: PurePath) -> bool:
    """Spark, Hadoop and macOS put their own files beside the data."""
    return not any(part.startswith((".", "_")) for part in name.parts)


def _refuse_expansion(packed: int, expanded: int) -> None:
    if expanded > max(ANY_EXPANSION_BYTES, MOST_EXPANSION * packed):
        raise FraudgateError(TOO_EXPANSIVE)


def _gunzipped(data: bytes) -> bytes:
    packed, expanded = io.BytesIO(data), io.BytesIO()
    with gzip.open(packed) as file:
        while expanded.write(file.read(2**24)):
            _refuse_expansion(packed.tell(), expanded.tell())
    return expanded.getvalue()


def _opened_zip(data: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(data))
    _refuse_expansion(len(data), sum(each.file_size for each in archive.infolist()))
    return archive


def _only_member(data: bytes) -> tuple[PurePath, bytes]:
    archive = _opened_zip(data)
    members = [x for x in archive.infolist() if not x.is_dir() and is_data(PurePath(x.filename))]
    if len(members) != 1:
        raise FraudgateError(f"it holds {len(members):,} files, and must hold one; unpack it")
    try:
        # A size is asked for, so that a member that is larger than it says is cut short.
        content = archive.open(members[0]).read(members[0].file_size + 1)
    except RuntimeError:
        raise FraudgateError("it is encrypted, or packed in a rare way; unpack it") from None
    return PurePath(members[0].filename.lower()), content


def _sheet(data: bytes, expected: Collection[str]) -> bytes:
    if data.startswith(b"PK"):
        _opened_zip(data)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {
            x: book.get_sheet_by_name(x, load_merged_cells=False).to_python(skip_empty_area=False)
            for x in book.sheet_names
        }
    except CalamineError as error:
        raise FraudgateError(f"it is not a workbook that can be opened ({error})") from None
    wanted = set(map(loosely, expected))
    fits = {
        name: max(len(wanted.intersection(map(loosely, row))) for row in rows[:HEADER_SEARCH_LINES])
        for name, rows in sheets.items()
        if rows
    }
    best = [name for name, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1:
        raise FraudgateError(f"both sheets {best[0]!r} and {best[1]!r} may be meant; keep one")
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for name in best for row in sheets[name])
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    """A sheet holds every number as a float, and keeps 15 of its digits."""
    if type(value) is not float or not value.is_integer():
        return value
    return int(value) if abs(value) < _EXACT_IN_A_SHEET else f"{value:.15e}"
