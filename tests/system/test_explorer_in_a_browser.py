"""`csirig explore` in a real Chromium, on a desk and on a phone."""

import os
import signal
import sys

import numpy as np
import pytest
from browser import CHROMIUM, chromium
from explorer import DESK, PHONE, Visitor, csirig_explore
from known_channels import dataset, panel_mm, volume, wave
from sessions import write_walks

from csirig.labelling import open_dataset
from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.records import Scenario
from csirig.labelling.store.writer import Store
from csirig.labelling.takes import WALKER, read_takes, save_walker

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
NAME = '<i>lab</i> & "co"'
GRID_MM = np.insert(np.indices((41, 21)).reshape(2, -1).T * 40.0 + (-800, 1000), 2, 900, axis=1)
TARGET_MM, NULL_MM = (-400, 1400), (320, 1200)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    antennas_mm, evidence = panel_mm(2, 8), np.where(GRID_MM[:, 0] < 0, 15, 1)
    csi = wave(GRID_MM, antennas_mm) * np.exp(1j * np.arange(16) ** 2)[:, None]
    keys = {"step_mm": 40, "name": NAME, "labels": {"evidence": evidence}}
    return dataset(tmp_path_factory.mktemp("explored") / "lab", csi, GRID_MM, antennas_mm, **keys).path


def brightness(visitor, room_mm):
    return sum(visitor.colour_at(room_mm)[:3])


def test_a_person_looks_at_a_sample_focuses_there_and_adds_a_null(browser, campaign):
    before = {path: path.stat().st_mtime_ns for path in campaign.rglob("*.h5")}
    with csirig_explore(campaign) as (address, server), browser.new_context(**DESK) as context:
        visitor = Visitor(context, address)
        page = visitor.page
        visitor.wait_for_map()
        assert visitor.text("h1") == NAME and visitor.text("#standing:visible").startswith("Complete")
        assert brightness(visitor, (0, 1000)) > brightness(visitor, (800, 1800)) > 0
        assert visitor.colour_at((0, 700))[3] == 0

        visitor.choose(TARGET_MM)
        assert visitor.text("#sample-place").split() == [
            "x",
            "\u2212400.0",
            "y",
            "1400.0",
            "z",
            "900.0",
            "mm",
        ]
        azimuth_deg = float(visitor.text("#angles .legend").split()[2].rstrip("°,"))
        assert azimuth_deg == pytest.approx(np.degrees(np.arctan2(1400, -400)), abs=0.15)
        page.click("#focus-here")
        visitor.wait_for_map()
        assert visitor.text("#readout b") == "0.0 dB"
        assert brightness(visitor, TARGET_MM) > (unnulled := brightness(visitor, NULL_MM)) + 150
        visitor.choose(NULL_MM)
        page.click("#null-here")
        visitor.wait_for_map()
        assert "Zero forcing" in visitor.text("#meaning") and brightness(visitor, NULL_MM) < unnulled / 4

        page.focus("#stage")
        page.keyboard.press("ArrowUp")
        visitor.wait_for_sample()
        assert "1240.0" in visitor.text("#sample-place")
        visitor.colour_by("evidence")
        assert visitor.text("#classes").split("\n") == ["All four passed", "Fresh CSI"]
        assert visitor.colour_at(TARGET_MM) != visitor.colour_at(NULL_MM)
        visitor.colour_by("error", "refused")
        assert "--estimates" in visitor.text("#map-note")

        visitor.colour_by("power")
        page.mouse.move(*visitor.on_screen(TARGET_MM))
        page.mouse.wheel(0, -600)
        page.wait_for_selector("#stage.zoomed")
        visitor.choose((-360, 1440))
        assert "360.0" in visitor.text("#sample-place") and "1440.0" in visitor.text("#sample-place")
        assert visitor.troubles == []

        server.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)
        assert server.wait(120) == 0 or sys.platform == "win32"
        visitor.colour_by("snr", "refused")
        assert "No answer from csirig explore" in visitor.text("#notice")
    assert before == {path: path.stat().st_mtime_ns for path in campaign.rglob("*.h5")}


def test_an_export_on_a_phone_behind_the_sign_in(browser, campaign, tmp_path):
    export_datasets([campaign], tmp_path / "out", "hdf5", names=["published"])
    environment = os.environ | {"CSIRIG_TOKEN": (token := "a-token-of-some-length")}
    with (
        csirig_explore(tmp_path / "out", env=environment) as (address, _),
        browser.new_context(**PHONE, color_scheme="dark") as context,
    ):
        visitor = Visitor(context, address)
        page = visitor.page
        page.fill("#token", token)
        visitor.troubles.clear()  # of the 401
        page.keyboard.press("Enter")
        visitor.wait_for_map()
        visitor.choose(TARGET_MM, tap=True)
        assert "1400.0" in visitor.text("#sample-place")
        page.tap("#compare-here")
        visitor.wait_for_map()
        assert visitor.text("#readout b").strip() == "1.000"
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
        assert all(
            button.bounding_box()["height"] >= 32 for button in page.locator("main button:visible").all()
        )

        # Two fingers move apart.
        x, y = visitor.on_screen(TARGET_MM)
        touch = context.new_cdp_session(page)
        for kind, apart in (("touchStart", 20), ("touchMove", 40), ("touchMove", 70), ("touchEnd", None)):
            fingers = [{"x": x + side * apart, "y": y, "id": side + 1} for side in (-1, 1) if apart]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        page.wait_for_selector("#stage.zoomed")
        assert visitor.troubles == []


def test_the_slider_moves_through_a_walk(browser, tmp_path):
    scenarios = (Scenario("still"), Scenario("front", ((-1500, 700), (1400, 700))))
    folder = write_walks(tmp_path / "walks", scenarios, slots=8, gaps=[1], tables=2, at_mm=(625, 625))
    with open_dataset(folder) as data, Store.open_existing(folder) as store:
        walker = np.zeros(8, WALKER)
        walker["position_mm"] = [(-1500 + 500 * slot, 700, 1700) for slot in range(8)]
        save_walker(store, read_takes(data)[1].record, walker)
        second = data.select(scenario="front", table="t2")
    with csirig_explore(folder) as (address, _), browser.new_context(**DESK) as context:
        visitor = Visitor(context, address)
        page = visitor.page
        visitor.wait_for_map()
        visitor.choose(second.positions_mm[0])
        assert page.input_value("#take") == "front" and abs(level_db(visitor)) < 1
        page.fill("#time", "3")
        visitor.wait_for_sample()
        assert visitor.text("#clock") == "2.00 s" and level_db(visitor) < -2
        assert visitor.text("#sample-name") == f"Sample {second.sample_id[second.point == 4][0]}"
        at_walker = page.evaluate(
            """([x, y]) => {
                const canvas = document.getElementById("marks"), box = canvas.getBoundingClientRect();
                return [...canvas.getContext("2d").getImageData(x - box.x, y - box.y, 1, 1).data];
            }""",
            visitor.on_screen((500, 700)),
        )
        assert at_walker[0] > 2 * at_walker[1] and at_walker[3] == 255
        page.click("#play")
        page.wait_for_selector("#clock:text('3.50 s')")
        page.select_option("#take", "still")
        visitor.wait_for_map()
        visitor.wait_for_sample()
        assert "t2 · still" in visitor.text("#sample-facts") and visitor.troubles == []


def level_db(visitor):
    return float(visitor.text("#readout b").split()[0].replace("\u2212", "-"))


def test_a_person_steps_through_the_heights_of_a_volume(browser, tmp_path):
    with csirig_explore(volume(tmp_path).path) as (address, _), browser.new_context(**DESK) as context:
        visitor = Visitor(context, address)
        visitor.wait_for_map()
        visitor.choose((30, 1020))
        assert visitor.text("#readout b") == "0.0 dB" and "900.0" in visitor.text("#sample-place")
        visitor.page.select_option("#level", label="mate \u00b7 z 880 mm")
        visitor.wait_for_map()
        visitor.wait_for_sample()
        assert visitor.text("#sample-place").split()[1::2] == ["30.0", "1020.0", "880.0"]
        assert visitor.text("#readout b") == "6.0 dB" and visitor.text("#sample-facts").startswith("mate")
        assert visitor.colour_at((10, 1020))[3] == 0 < visitor.colour_at((20, 1020))[3]
        assert not visitor.troubles
