"""TOML files checked by pydantic, with errors that name the file, the key and the cure."""

import difflib
import reprlib
import tomllib
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from .errors import InputError

MAX_FILE_BYTES = 4_000_000
_BRIEF = reprlib.Repr()  # a wrong value may be a list of thousands
_BRIEF.maxlevel, _BRIEF.maxstring, _BRIEF.maxother = 2, 80, 80


class Settings(BaseModel):
    """One table of a TOML file. Keys and choices are read in any letter case."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = cls.model_fields
        values: dict[str, Any] = {}
        for typed, value in cast(dict[str, Any], given).items():
            key = typed.lower()
            if key not in fields:
                nearest = difflib.get_close_matches(key, fields, n=1, cutoff=0)
                raise ValueError(f"unknown key {typed!r}; the nearest known key is {nearest[0]!r}")
            if key in values:
                raise ValueError(f"the key {key!r} is given twice; keep one")
            kinds = fields[key].annotation, *get_args(fields[key].annotation)
            is_choice = isinstance(value, str) and Literal in map(get_origin, kinds)
            values[key] = value.strip().lower() if is_choice else value
        return values


def beside_file(path: Path, info: ValidationInfo) -> Path:
    """A relative path starts at the folder of the file that names it."""
    folder: Path = info.context["folder"] if info.context else Path.cwd()
    return folder / path.expanduser()


class SettingsFile(Settings):
    """A whole file. It remembers where it came from, for messages and for provenance."""

    _path: Path | None = PrivateAttr(default=None)

    def model_post_init(self, context: Any) -> None:
        self._path = context.get("path") if context else None

    @property
    def path(self) -> Path | None:
        return self._path

    def error(self, key: str, problem: str) -> InputError:
        return InputError(f"{self._path}: {key}: {problem}" if self._path else f"{key}: {problem}")


LocalPath = Annotated[Path, AfterValidator(beside_file)]
SettingsT = TypeVar("SettingsT", bound=Settings)


def find_file(name: str | Path) -> Path:
    """A user's file, or else the shipped file of that name."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    folder = Path(str(resources.files("csirig.hardware_configs")))
    shipped = {file.stem: file for file in sorted(folder.glob("*/*.toml"), key=lambda file: file.stem)}
    if (stem := str(name).removesuffix(".toml")) in shipped:
        return shipped[stem]
    raise InputError(f"{name}: no such file. Give a path, or a shipped file: {', '.join(shipped)}")


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path}: larger than the limit of {max_bytes // 1_000_000} MB")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def load_settings(model: type[SettingsT], name: str | Path) -> SettingsT:
    path = find_file(name)
    try:
        content = tomllib.loads(read_text(path))
        return model.model_validate(content, context={"path": path, "folder": path.parent.absolute()})
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}") from error


def explain(error: ValidationError) -> str:
    # A list whose only item is wrong is also "too short"; that is no second mistake.
    problems = [p for p in error.errors() if p["type"] != "too_short"] or error.errors()
    return "; ".join(_explain_one(problem) for problem in problems[:5])


def _explain_one(problem: ErrorDetails) -> str:
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    given = _BRIEF.repr(problem["input"])
    if problem["type"] == "missing":
        text = "missing; add it"
    elif problem["type"] == "value_error":
        text = problem["msg"].removeprefix("Value error, ")
    elif problem["type"] == "too_long" and (limits := problem.get("ctx")):
        text = f"has {limits['actual_length'] or 'too many'} entries; the limit is {limits['max_length']}"
    elif problem["type"] == "float_parsing":
        text = f"write a plain number in the unit that the key names, not {given}"
    else:
        text = f"{problem['msg'].removeprefix('Input ')}, not {given}"
    return f"{key}: {text}" if key else text
