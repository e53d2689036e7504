import ast
import re
import tomllib
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "cli": {"acquisition", "models", "labelling", "rig", "common"},
    "acquisition": {"models", "labelling", "rig", "common"},
    "models": {"labelling", "common"},
    "labelling": {"common"},
    "rig": {"common"},
    "common": set(),
}


def imports_of(file):
    package = ".".join(["csirig", *file.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_below_it(layer):
    for file in (ROOT / layer).rglob("*.py"):
        for name in imports_of(file):
            top, *rest = name.split(".")
            assert top != "csirig" or rest[0] in {layer, *MAY_IMPORT[layer]}, f"{file} imports {name}"
            assert top not in ("tensorflow", "keras") or layer == "models", f"{file} imports {name}"


def test_the_root_imports_nothing():
    assert not list(imports_of(ROOT / "__init__.py"))


def test_every_layer_is_installed_whole():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    for layer in MAY_IMPORT:
        assert f"csirig.{layer}" in settings["packages"]
        assert settings["package-data"][f"csirig.{layer}"] == ["**/*"]


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_folder_is_small_and_says_what_belongs_in_it(layer):
    for marker in (ROOT / layer).rglob("__init__.py"):
        assert ast.get_docstring(ast.parse(marker.read_text(encoding="utf-8"))), marker
        assert len(set(marker.parent.glob("*.py")) - {marker}) <= 20, marker.parent


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_the_architecture_page_covers_every_folder(layer):
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    folders = {
        f"{marker.parent.relative_to(ROOT).as_posix()}/" for marker in (ROOT / layer).rglob("__init__.py")
    }
    assert set(re.findall(rf"^\| `({layer}/[\w/]*)` \|", page, re.MULTILINE)) == folders
