"""The bytes inside a file: plain, gzipped, zipped, or a workbook's sheet as CSV."""

import csv
import gzip
import io
import re
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import IO, Any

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
MOST_SHEET_CELLS = 30_000_000  # a sheet is read whole, with its blank cells, at 40 bytes each
_EXACT_IN_A_SHEET = 1e15
_COPIED_BYTES = 2**24
_EMPTY_ELEMENT = re.compile(rb"<[^<>]*/>")  # such as a cell that has only a format
_CELL_NAME = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]{0,7})(\d{1,10})["']""")


@contextmanager
def unpacked(path: Path, expected: Collection[str]) -> Iterator[tuple[str, IO[bytes]]]:
    """The name that tells the format, and the content as a file that can be read again.

    `expected` columns pick a sheet.
    """
    name = PurePath(path.name.lower())
    with ExitStack() as files:
        content: IO[bytes] = files.enter_context(path.open("rb"))
        if not content.seekable():  # a pipe
            shutil.copyfileobj(content, content := files.enter_context(tempfile.TemporaryFile()))
            content.seek(0)
        if name.suffix == ".gz":
            _gunzip(content, content := files.enter_context(tempfile.TemporaryFile()))
            name = name.with_suffix("")
        elif name.suffix == ".zip":
            name = _unzip_only_member(
                content, content := files.enter_context(tempfile.TemporaryFile())
            )
        content.seek(0)
        if name.suffix in WORKBOOKS:
            name, content = PurePath("sheet.csv"), io.BytesIO(_sheet(content.read(), expected))
        yield name.name, content


def is_data(name: PurePath) -> bool:
    """Spark, Hadoop and macOS put their own files beside the data."""
    return not any(part.startswith((".", "_")) for part in name.parts)


def _refuse_expansion(packed: int, expanded: int) -> None:
    if expanded > max(ANY_EXPANSION_BYTES, MOST_EXPANSION * packed):
        raise FraudgateError(TOO_EXPANSIVE)


def _gunzip(packed: IO[bytes], expanded: IO[bytes]) -> None:
    with gzip.open(packed) as file:
        while expanded.write(file.read(_COPIED_BYTES)):
            _refuse_expansion(packed.tell(), expanded.tell())


def _opened_zip(file: IO[bytes]) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(file)
    _refuse_expansion(file.seek(0, io.SEEK_END), sum(x.file_size for x in archive.infolist()))
    return archive


def _unzip_only_member(packed: IO[bytes], expanded: IO[bytes]) -> PurePath:
    archive = _opened_zip(packed)
    members = [x for x in archive.infolist() if not x.is_dir() and is_data(PurePath(x.filename))]
    if len(members) != 1:
        raise FraudgateError(f"it holds {len(members):,} files, and must hold one; unpack it")
    try:
        shutil.copyfileobj(archive.open(members[0]), expanded)
    except RuntimeError:
        raise FraudgateError("it is encrypted, or packed in a rare way; unpack it") from None
    return PurePath(members[0].filename.lower())


def _refuse_far_cells(book: zipfile.ZipFile) -> None:
    """One value in a sheet's far corner would ask for billions of blank cells."""
    cells = 0
    for member in book.infolist():
        if b"sheetData" not in (xml := book.open(member).read(member.file_size + 1)):
            continue
        letters, rows = {b"A"}, 0
        for name in _CELL_NAME.finditer(_EMPTY_ELEMENT.sub(b"", xml)):
            letters.add(name[1].upper())
            rows = max(rows, int(name[2]))
        last = max(letters, key=lambda each: (len(each), each))
        cells += rows * sum((x - ord("@")) * 26**at for at, x in enumerate(reversed(last)))
        if cells > MOST_SHEET_CELLS:
            raise FraudgateError(
                f"a sheet reaches to column {last.decode()} and row {rows:,}, and a workbook may "
                f"span {MOST_SHEET_CELLS:,} cells; delete any stray cell, or save the sheet as CSV"
            )


def _sheet(data: bytes, expected: Collection[str]) -> bytes:
    if data.startswith(b"PK"):
        _refuse_far_cells(_opened_zip(io.BytesIO(data)))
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
