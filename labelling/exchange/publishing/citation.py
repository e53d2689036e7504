"""CITATION.cff, Zenodo's deposit metadata and a Croissant description."""

import html
import json
from datetime import date
from pathlib import Path
from typing import Any

from ..tables import INDEX, index_columns_in
from .publication import Author, Publication

CFF, ZENODO, CROISSANT = "CITATION.cff", "zenodo.json", "croissant.json"
KEYWORDS = ("channel state information", "positioning")
MEDIA_TYPES = {
    ".h5": "application/x-hdf5",
    ".csv": "text/csv",
    ".json": "application/json",
    ".md": "text/markdown",
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".py": "text/plain",
    ".m": "text/plain",
}
_CROISSANT_TERMS = (
    "arrayShape citeAs column containedIn equivalentProperty extract field fileObject fileProperty fileSet "
    "format includes isArray isLiveDataset jsonPath key md5 parentField path recordSet references regex "
    "repeated replace samplingRate separator source subField transform"
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    **{term: {"@id": f"cr:{term}", "@type": "@json"} for term in ("data", "examples")},
    **{term: {"@container": "@language"} for term in ("name", "description")},
    **{term: f"cr:{term}" for term in _CROISSANT_TERMS.split()},
}


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def _json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _orcid_link(author: Author) -> str:
    return author.orcid and f"https://orcid.org/{author.orcid}"


def _keywords(publication: Publication) -> list[str]:
    return list(dict.fromkeys(filter(None, (*publication.keywords, *KEYWORDS))))


def _day(publication: Publication) -> str:
    return (publication.published or date.today()).isoformat()


def cite_as(publication: Publication) -> str:
    if not (publication.title and publication.authors):
        return ""
    names = "; ".join(author.name for author in publication.authors)
    version = publication.version and f", version {publication.version}"
    link = f"https://doi.org/{publication.doi}" if publication.doi else publication.url
    return f"{names} ({_day(publication)[:4]}). {publication.title}{version} [dataset]. {link}".strip()


def _cff_author(author: Author) -> dict[str, str]:
    family, comma, given = (part.strip() for part in author.name.partition(","))
    person = {"family-names": family, "given-names": given, "affiliation": author.affiliation}
    return _given((person if comma else {"name": author.name}) | {"orcid": _orcid_link(author)})


def write_cff(folder: Path, publication: Publication, abstract: str) -> None:
    fields = {
        "cff-version": "1.2.0",
        "message": "If you use this dataset, please cite it as below.",
        "type": "dataset",
        "title": publication.title,
        "authors": [_cff_author(author) for author in dict.fromkeys(publication.authors)],
        "abstract": abstract,
        "keywords": _keywords(publication),
        "license-url" if publication.license_is_link else "license": publication.license,
        "version": publication.version,
        "doi": publication.doi,
        "url": publication.url,
        "date-released": _day(publication),
    }
    lines = (f"{key}: {_json(value)}\n" for key, value in _given(fields).items())  # JSON values are YAML
    (folder / CFF).write_text("".join(lines), encoding="utf-8")


def write_zenodo(folder: Path, publication: Publication, abstract: str) -> None:
    linked = publication.license_is_link
    fields = {
        "upload_type": "dataset",
        "title": publication.title,
        "creators": [_given(author.model_dump()) for author in publication.authors],
        "description": f"<p>{html.escape(abstract)}</p>",
        "access_right": "open",
        "license": "other-open" if linked else publication.license.lower(),
        "notes": linked and f"Licence: {html.escape(publication.license)}",
        "publication_date": _day(publication),
        "keywords": _keywords(publication),
        "version": publication.version,
        "doi": publication.doi,
    }
    (folder / ZENODO).write_text(_json({"metadata": _given(fields)}, 1), encoding="utf-8")


def write_croissant(
    folder: Path, publication: Publication, name: str, abstract: str, checksums: dict[str, str]
) -> None:
    """Croissant's readers know neither HDF5 nor .npy, so the records are the index's rows."""
    files = {file: sha256 for file, sha256 in checksums.items() if "/channel_measurement_" not in file}
    distribution: list[dict[str, Any]] = [
        {
            "@type": "cr:FileObject",
            "@id": file,
            "name": file,
            "contentUrl": file,
            "contentSize": f"{(folder / file).stat().st_size} B",
            "encodingFormat": MEDIA_TYPES.get(Path(file).suffix, "application/octet-stream"),
            "sha256": sha256,
        }
        for file, sha256 in sorted(files.items())
    ]
    if len(files) < len(checksums):
        samples = {"includes": "**/channel_measurement_*.npy", "encodingFormat": "application/octet-stream"}
        distribution.append({"@type": "cr:FileSet", "@id": "sample-files", "name": "sample-files"} | samples)
    licence = publication.license
    fields = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.1",
        "name": publication.title or name,
        "description": abstract,
        "license": licence
        if publication.license_is_link or not licence
        else f"https://spdx.org/licenses/{licence}",
        "url": publication.address,
        "creator": [
            _given({"@type": "sc:Person", "name": author.name, "url": _orcid_link(author)})
            for author in publication.authors
        ],
        "datePublished": _day(publication),
        "version": publication.version,
        "keywords": _keywords(publication),
        "citeAs": cite_as(publication),
        "distribution": distribution,
        "recordSet": [_record_set(folder)],
    }
    (folder / CROISSANT).write_text(_json(_given(fields), 1), encoding="utf-8")


def _record_set(folder: Path) -> dict[str, Any]:
    fields = [
        {
            "@type": "cr:Field",
            "@id": f"samples/{column}",
            "name": column,
            "description": description,
            "dataType": f"sc:{kind}",
            "source": {"fileObject": {"@id": INDEX}, "extract": {"column": column}},
        }
        for column, (kind, description) in index_columns_in(folder).items()
    ]
    about = {
        "name": "samples",
        "description": "One record for each sample.",
        "key": {"@id": fields[0]["@id"]},
    }
    return {"@type": "cr:RecordSet", "@id": "samples", **about, "field": fields}
