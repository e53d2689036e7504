"""Tables of values as people type them and spreadsheets save them."""

import csv
import itertools
import math
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from .arrays import Array
from .errors import InputError

MAX_SHEET_BYTES = 2_000_000_000
MAX_ROWS = 5_000_000
SEPARATORS = ",;\t| "
TITLE_ROWS = 50
METRES_BELOW = 50  # no path stays within so many mm of the origin, so smaller numbers are metres
MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4}
_UNIT_WORDS = MM_PER_UNIT | {
    prefix + word: MM_PER_UNIT[unit]
    for prefix, unit in (("milli", "mm"), ("centi", "cm"), ("", "m"))
    for word in ("meters", "metres", "meter", "metre")
}
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}(\.\d*)?")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+([^\d{mark}]\d*)?") for mark in ".,"}
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_REMARK = re.compile(r"#(?![A-Z/0]+[!?A]$)|(?i:total|sum):?$")  # but not a spreadsheet's #N/A or #REF!
_SPACED_GROUP = re.compile(r"(?<=\d)[ '](?=\d{3}(?!\d))")
_NO_VALUE = {"", "-", "na", "n/a", "#n/a", "null", "none", "-nan(ind)"}
_UNIT = re.compile(r"\(.*\)|\[.*\]")

Row = tuple[int, list[str]]  # the line's number, and its cells


class NoHeaderError(InputError):
    """No row names the columns that are needed. The file may still be of another kind."""


class Column(NamedTuple):
    at: int
    factor: float = 1.0  # to the unit in the column's name
    heading: str = ""


@dataclass(frozen=True)
class Sheet:
    path: Path
    lines: list[int]  # of each row, for messages
    _cells: dict[str, list[str]]
    columns: Mapping[str, Column]
    separator: str

    def has(self, column: str) -> bool:
        return column in self._cells

    def text(self, column: str) -> list[str]:
        return self._cells[column]

    def states_unit(self, column: str) -> bool:
        """Whether a length's heading names its unit. One that does not is read as mm."""
        return _key(self.columns[column].heading).endswith(tuple(_UNIT_WORDS))

    def only(self, keep: Sequence[bool]) -> "Sheet":
        cells = {name: list(itertools.compress(texts, keep)) for name, texts in self._cells.items()}
        return Sheet(
            self.path, list(itertools.compress(self.lines, keep)), cells, self.columns, self.separator
        )

    def numbers(self, *columns: str, blank: float | None = None) -> Array:
        """(rows, columns). An empty cell is an error unless `blank` stands for it."""
        cells = [cell for column in columns for cell in self._cells[column]]
        if not (joined := "".join(cells)).isascii() or " " in joined or "'" in joined:
            cells = [_SPACED_GROUP.sub("", normalize("NFKC", cell).translate(_TYPOGRAPHY)) for cell in cells]
        decimal, values = self._decimal_mark(cells, columns), None
        if decimal == "." and "_" not in joined:
            with suppress(ValueError):
                values = np.array([cell or "nan" for cell in cells], float)
        if values is None:
            values = np.array(
                [self._number(cell, at, decimal, columns, blank) for at, cell in enumerate(cells)]
            )
        if (missing := ~np.isfinite(values)).any():
            if blank is None:
                raise self._error(int(missing.argmax()), columns, "is no value; fill it in or delete the row")
            values[missing] = blank
        return values.reshape(len(columns), -1).T * [self.columns[column].factor for column in columns]

    def _number(
        self, cell: str, index: int, decimal: str, columns: Sequence[str], blank: float | None
    ) -> float:
        if not cell or (blank is not None and cell.casefold() in _NO_VALUE):
            return math.nan
        if (grouping := "," if decimal == "." else ".") in cell:
            cell = cell.replace(grouping, "") if _GROUPED[grouping].fullmatch(cell) else "?"
        try:
            return float(cell.replace(decimal, ".").replace("_", "?"))
        except ValueError:
            raise self._error(index, columns, "is not a number") from None

    def _decimal_mark(self, cells: list[str], columns: Sequence[str]) -> str:
        """1,250 could be either, so another cell has to show which mark is the decimal one."""
        doubtful: dict[str, int] = {}
        for index, cell in enumerate(cells):
            for mark, other in (".,", ",."):
                if mark in cell:
                    if not _GROUPED[mark].fullmatch(cell):
                        return mark
                    if other in cell or cell.count(mark) > 1:
                        return other
                    doubtful.setdefault(mark, index)
        whole_too = any(cell and "." not in cell for cell in cells)
        if "," in doubtful or ("." in doubtful and self.separator == ";" and whole_too):
            advice = "could hold a decimal mark or a thousands separator; write it like 1250 or 1.25"
            raise self._error(doubtful.get(",", doubtful.get(".", 0)), columns, advice)
        return "."

    def _error(self, index: int, columns: Sequence[str], problem: str) -> InputError:
        which, row = divmod(index, len(self.lines))
        cell = self._cells[columns[which]][row]
        return InputError(f"{self.path}, line {self.lines[row]}, {columns[which]}: {cell[:40]!r} {problem}")


def read_sheet(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, Sequence[str]] | None = None,
    *,
    ragged: bool = False,
) -> Sheet:
    """Finds the header under any title. `x_mm` may also be headed `X`, `x (mm)` or, converted, `x [m]`.

    With `ragged`, rows may end in cells that have no heading.
    """
    spellings = _spellings([*required, *optional], aliases or {})
    for separator in SEPARATORS:
        with closing(read_rows(path, separator)) as rows:
            for _, header in itertools.islice(rows, TITLE_ROWS):
                if not set(required) <= {name for name, _ in _recognised(header, separator, spellings)}:
                    continue
                body = (row for row in rows if row[1] != header and not _REMARK.match(row[1][0]))
                first = list(itertools.islice(body, TITLE_ROWS))
                headings = _over_their_cells(path, header, [cells for _, cells in first], separator)
                if first and (with_units := _with_units_row(path, headings, first[0], spellings)):
                    headings, first = with_units, first[1:]
                found = _recognised(headings, separator, spellings)
                names, columns = [name for name, _ in found], dict(found)
                if len(columns) < len(names):
                    raise InputError(f"{path}: two columns stand for {max(names, key=names.count)}; keep one")
                lengths = [column.at for name, column in found if name.endswith("_mm")] if ragged else None
                checked = _unsplit(path, itertools.chain(first, body), len(headings), lengths, separator)
                return sheet_of(path, checked, columns, separator)
    raise NoHeaderError(f"{path}: found no header; add a row that names the columns {', '.join(required)}")


def sheet_of(path: Path, rows: Iterable[Row], columns: Mapping[str, Column], separator: str) -> Sheet:
    """Keeps only these columns, so that a wide file costs no more memory than a narrow one."""
    lines, cells = list[int](), {name: list[str]() for name in columns}
    picks = [(cells[name].append, column.at) for name, column in columns.items()]
    for line, row in itertools.islice(rows, MAX_ROWS + 1):
        lines.append(line)
        for append, at in picks:
            append(row[at] if at < len(row) else "")
    if not lines:
        raise InputError(f"{path}: no rows under the header")
    if len(lines) > MAX_ROWS:
        raise InputError(f"{path}: has more than the limit of {MAX_ROWS:,} rows")
    return Sheet(path, lines, cells, columns, separator)


def read_rows(path: Path, separator: str) -> Generator[Row]:
    """The rows that are not empty, read as they are needed."""
    try:
        if path.stat().st_size > MAX_SHEET_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_SHEET_BYTES // 1_000_000:,} MB")
        with path.open(encoding="utf-8-sig") as file:
            lines = (line.replace("\t", " ").strip() for line in file) if separator == " " else file
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            try:
                for row in reader:
                    if any(cells := [cell.strip() for cell in row]) and not cells[0].startswith("```"):
                        yield reader.line_num, cells
            except csv.Error as error:
                raise InputError(f"{path}, line {reader.line_num}: {error}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _with_units(header: list[str], separator: str) -> list[str]:
    """Spaces separate `x [m]` too, and it is still one heading."""
    headings: list[str] = []
    for cell in header:
        if separator == " " and headings and _UNIT.fullmatch(cell):
            headings[-1] += f" {cell}"
        else:
            headings.append(cell)
    return headings


def _recognised(
    header: list[str], separator: str, spellings: Mapping[str, tuple[str, float]]
) -> list[tuple[str, Column]]:
    return [
        (spellings[key][0], Column(at, spellings[key][1], cell))
        for at, cell in enumerate(_with_units(header, separator))
        if (key := _key(cell)) in spellings
    ]


def _over_their_cells(path: Path, header: list[str], rows: list[list[str]], separator: str) -> list[str]:
    """A first `#` heads a column of row numbers, or it marks the header as a comment and heads nothing."""
    headings, width = _with_units(header, separator), max(map(len, rows), default=len(header))
    if headings[0] in ("#", "##", "%", "//"):
        numbered = all(row[0].isdecimal() for row in rows) and all(
            int(after[0]) == int(before[0]) + 1 for before, after in itertools.pairwise(rows)
        )
        full = width >= len(headings)
        if not ((full and numbered) if separator == " " else (full or numbered)):
            headings = headings[1:]
    if separator == " " and rows and width < len(headings):
        raise InputError(
            f"{path}: the header has {len(headings)} words and the rows {width} cells, so they cannot be "
            "matched; separate the columns with commas"
        )
    return headings


def _with_units_row(
    path: Path, headings: list[str], row: Row, spellings: Mapping[str, tuple[str, float]]
) -> list[str] | None:
    """The headings with their units, if this row gives those and no numbers."""
    line, units = row
    if any(re.search(r"\d", cell) for cell in units) or not any(map(mm_per_unit, units)):
        return None
    merged = list(headings)
    for at, (heading, unit) in enumerate(zip(headings, units, strict=False)):
        name, factor = spellings.get(_key(heading), ("", 1.0))
        bare = _key(f"{heading} cm") in spellings or not name.endswith("_mm")  # x_m and m make no x_mm
        if bare and _key(heading + unit) in spellings:
            merged[at] = f"{heading} ({unit})" if unit else heading
        elif name.endswith("_mm") and mm_per_unit(unit) != factor:
            raise InputError(
                f"{path}, line {line}: {heading} cannot be in {unit[:40]!r}; give mm, cm, m or in"
            )
    return merged


def _unsplit(
    path: Path, rows: Iterable[Row], width: int, lengths: list[int] | None, separator: str
) -> Iterator[Row]:
    """A row that is longer than the header may hold a number that was split at its comma or its space.

    If `lengths` gives the columns of lengths, such rows pass once those columns show that it was not.
    """
    doubted, with_point = 0, set[int]()
    for line, row in rows:
        if len(row) > width and any(row[width:]) and (lengths is None or separator in ", "):
            doubted = doubted or line
            if lengths is None or any(_THOUSANDS.fullmatch(f"{row[at]},{row[at + 1]}") for at in lengths):
                doubted, lengths = line, None
                break
            with_point.update(at for at in lengths if "." in row[at])
        yield line, row
    if doubted and (lengths is None or (separator == "," and len(with_point) < len(lengths))):
        raise InputError(
            f"{path}, line {doubted}: more cells than the header has; is a decimal comma unquoted?"
        )


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", normalize("NFKC", heading).casefold().replace("\u03bc", "u"))


def _spellings(columns: Sequence[str], aliases: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, float]]:
    spellings: dict[str, tuple[str, float]] = {}
    for column in columns:
        units = {"": 1.0, **_UNIT_WORDS} if column.endswith("_mm") else {"": 1.0}
        for name in (column, *aliases.get(column, ())):
            for unit, factor in units.items():
                spellings[_key(name.removesuffix("_mm") + unit)] = (column, factor)
    return spellings


def mm_per_unit(word: str) -> float | None:
    """Of `m`, `Millimeters` and the like."""
    return _UNIT_WORDS.get(_key(word))
