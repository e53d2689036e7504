"""What the manual shows goes on working: that of the first release, and today's."""

import re
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
import typer

from csirig.acquisition.nomadic.session_file import SessionFile
from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.acquisition.rig_file import RigFile
from csirig.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED = tomllib.loads(Path(__file__).with_name("released_names.toml").read_text(encoding="utf-8"))
RELEASED_IMPORTS = {
    "acquisition.rig_file": "load_rig",
    "acquisition.twin_rig": "running_twin",
    "common.errors": "CsirigError InputError SafetyStopError",
    "labelling": "open_dataset",
    "labelling.audit": "audit",
    "labelling.channel_map": "ChannelMap",
    "labelling.exchange.export": "export_datasets",
    "labelling.exchange.importing": "import_dataset",
    "labelling.exchange.parts": "Filters",
    "labelling.exchange.source": "Supplied",
    "labelling.takes": "read_takes walker_positions_mm",
    "models.model": "load_model",
    "models.tf_data": "to_tf_dataset",
    "rig": "serve_station",
    "rig.conformance": "station_problems table_problems",
    "rig.radio": "Frame Station StationError StationFacts",
    "rig.station.client": "sleep_until",
    "rig.station.protocol": "as_pairs",
    "rig.table": "PositionLostError Table TableError TableFacts",
    "rig.twin.faults": "Fault",
    "rig.twin.truth": "read_truth",
}


def options_by_command(command=None, words=()):
    command = command or typer.main.get_command(app)
    if not hasattr(command, "commands"):
        return {" ".join(words): {name for p in command.params for name in (*p.opts, *p.secondary_opts)}}
    return {
        name: options
        for word, below in command.commands.items()
        for name, options in options_by_command(below, (*words, word)).items()
    }


def keys_of(model):
    """Every dotted key that a file may hold."""
    schema = model.model_json_schema()

    def below(node, path):
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        for key, child in node.get("properties", {}).items():
            yield f"{path}{key}"
            yield from below(child, f"{path}{key}.")
        for child in (*node.get("anyOf", ()), node.get("items"), node.get("additionalProperties")):
            if isinstance(child, dict):
                yield from below(child, path)

    return set(below(schema, ""))


@pytest.mark.parametrize("module", RELEASED_IMPORTS)
def test_the_released_imports_work(module):
    for name in RELEASED_IMPORTS[module].split():
        assert callable(getattr(import_module(f"csirig.{module}"), name))


def test_the_list_of_public_names_has_the_released_ones():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for module, names in RELEASED_IMPORTS.items():
        assert f"csirig.{module}" in page and all(f"`{name}" in page for name in names.split()), module


def test_the_released_commands_keep_their_options():
    now = options_by_command()
    for command, options in RELEASED["commands"].items():
        assert set(options.split()) <= now[command], command


@pytest.mark.parametrize("model", [RigFile, CampaignFile, SessionFile])
def test_the_released_keys_are_still_known(model):
    assert set(RELEASED["keys"][model.__name__].split()) <= keys_of(model)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_shows_only_what_exists(page):
    text, known = page.read_text(encoding="utf-8"), options_by_command()
    for module, names in re.findall(r"from (csirig[\w.]*) import ([\w, ]+)", text):
        for name in names.split(","):
            assert hasattr(import_module(module), name.strip()), f"{module}.{name}"
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        for line in re.findall(r"^csirig (\w[^#|>&\n]*)", block.replace("\\\n", " "), re.MULTILINE):
            command = max((name for name in known if f"{line} ".startswith(f"{name} ")), key=len)
            assert set(re.findall(r"(?<= )--[\w-]+", line)) <= known[command] | {"--help"}, line
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not heading or heading in anchors(linked), f"{target}#{heading}"
    assert not re.search(r"pip install \W?csirig", text)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize(
    ("page", "words"),
    [("tables.md", "$Firmware/Build=north"), ("bridges.md", "TCPIP::HOST::5025::SOCKET")],
    ids=["FluidNC refuses $I=", "Copper Mountain offers a raw socket"],
)
def test_the_manual_gives_what_a_device_really_takes(page, words):
    assert words in (ROOT / "docs" / page).read_text(encoding="utf-8")
