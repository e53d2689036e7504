"""The data card's picture."""

import judged_nights as nights
import pytest
from judged_nights import write_night
from matplotlib.figure import Figure

from csirig.labelling.exchange.export import export_datasets


@pytest.mark.filterwarnings("error::UserWarning")  # matplotlib warns of each letter that it draws as a box
def test_small_areas_get_close_ups_under_names_in_any_script(tmp_path, monkeypatch):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda *given, **keys: figures.append(given[0]) or save(*given, **keys)
    )
    export_datasets(
        [write_night(tmp_path / "night", nights.crowded, nights.crowded_setup(4))], tmp_path / "out"
    )
    close_ups = [axes for axes in figures[0].axes if "by x and y" in axes.get_title()]
    assert len(close_ups) == 4 and close_ups[1].get_title().startswith("stół-przy")
    assert all(high_mm - low_mm < 100 for low_mm, high_mm in (axes.get_xlim() for axes in close_ups))
