"""Title, authors, licence and what else to publish: typed by the publisher, never invented."""

import json
import re
from datetime import date
from pathlib import Path
from typing import Annotated, Any, cast

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression
from pydantic import AfterValidator, Field, ValidationError, field_validator, model_validator

from ....common.errors import InputError
from ....common.settings import Settings, explain, load_settings

NEEDED = {
    "title": "a title (--title)",
    "authors": "authors (--author)",
    "license": "a licence (--license)",
    "address": "an address (--url or --doi)",
}
_NOT_IN_YAML = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_URL = re.compile(r"https?://[^\s/@<>\"]+(/[^\s<>\"]*)?")


def _one_line(text: str) -> str:
    return " ".join(_NOT_IN_YAML.sub(" ", text).split())


Text = Annotated[str, Field(max_length=10_000, coerce_numbers_to_str=True), AfterValidator(_one_line)]


def _identifier(text: str, pattern: str, example: str) -> str:
    """Takes it bare or as a link."""
    if not text:
        return ""
    if not (found := re.search(rf"(?:^|/|doi: ?)({pattern})$", text, re.IGNORECASE)):
        raise ValueError(f"write it like {example}, not {text!r}")
    return found[1]


class Author(Settings):
    name: Text  # "Family, Given"; without a comma it is cited as it stands
    affiliation: Text = ""
    orcid: Text = ""

    @field_validator("name")
    @classmethod
    def _named(cls, name: str) -> str:
        if not all(part.strip() for part in name.split(",")):
            raise ValueError('write "Family, Given", or the name of a group')
        return name

    @field_validator("orcid")
    @classmethod
    def _orcid(cls, text: str) -> str:
        return _identifier(text, r"(?:[0-9]{4}-){3}[0-9]{3}[0-9X]", "0000-0002-1825-0097").upper()


class Publication(Settings):
    title: Text = ""
    authors: tuple[Author, ...] = ()
    license: Text = ""  # an SPDX identifier, or the address of the terms
    description: Text = ""
    keywords: tuple[Text, ...] = ()
    version: Text = ""
    doi: Text = ""
    url: Text = ""
    published: date | None = None  # the day of the export, if absent
    publish: tuple[Text, ...] = ()  # scene keys, station settings and photos that are withheld otherwise
    scene: dict[str, Any] = {}  # added to every dataset's own

    @model_validator(mode="before")
    @classmethod
    def _either_spelling(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"license" if key.lower() == "licence" else key: value for key, value in given.items()}

    @field_validator("authors", mode="before")
    @classmethod
    def _bare_names(cls, authors: Any) -> Any:
        listed = cast(list[Any], authors) if isinstance(authors, list | tuple) else [authors]
        return [{"name": author} if isinstance(author, str) else author for author in listed]

    @field_validator("publish", mode="before")
    @classmethod
    def _listed(cls, entries: Any) -> Any:
        return [entries] if isinstance(entries, str) else entries

    @field_validator("scene")
    @classmethod
    def _plain_values(cls, scene: dict[str, Any]) -> dict[str, Any]:
        if "photos" in map(str.lower, scene):
            raise ValueError('photos are listed in the campaign\'s own scene; here, add publish = ["photos"]')
        return json.loads(json.dumps(scene, default=str))  # TOML has dates, JSON has not

    @field_validator("license")
    @classmethod
    def _spdx_or_address(cls, text: str) -> str:
        if not text or _URL.fullmatch(text):
            return text
        try:
            if "licenseref" not in text.lower():
                return canonicalize_license_expression(re.sub(r"[^\w.]+", "-", text))
        except InvalidLicenseExpression:
            pass
        raise ValueError(f"{text!r} is unknown; give an SPDX name such as CC-BY-4.0, or a link to the terms")

    @field_validator("doi")
    @classmethod
    def _doi(cls, text: str) -> str:
        return _identifier(text, r"10\.[0-9]{4,9}/[A-Za-z0-9:/_;.()-]+", "10.5281/zenodo.1234")

    @field_validator("url")
    @classmethod
    def _url(cls, text: str) -> str:
        if text and not _URL.fullmatch(text):
            raise ValueError("give an http or https address, with no user name or password in it")
        return text

    @property
    def missing(self) -> list[str]:
        return [key for key in ("title", "authors", "license") if not getattr(self, key)]

    @property
    def needs(self) -> list[str]:
        """What publishing still needs, in words. Only Croissant needs the address."""
        return [words for key, words in NEEDED.items() if not getattr(self, key)]

    @property
    def license_is_link(self) -> bool:
        return "://" in self.license

    @property
    def address(self) -> str:
        return self.url or (self.doi and f"https://doi.org/{self.doi}")


def load_publication(path: Path | None = None, **flags: Any) -> Publication:
    """The file's values, under those of the flags that are set. What both list to `publish` adds up."""
    if path and not path.is_file():
        raise InputError(f"{path}: no such file")
    from_file = load_settings(Publication, path).model_dump() if path else {}
    flags["publish"] = (*from_file.get("publish", ()), *(flags.get("publish") or ()))
    try:
        return Publication.model_validate(from_file | {key: value for key, value in flags.items() if value})
    except ValidationError as error:
        raise InputError(explain(error)) from error
