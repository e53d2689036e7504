"""Positioning on measured Wi-Fi CSI with motion-capture labels, with no tuning."""


def test_the_last_lap_is_placed_five_times_better_than_by_the_amplitude_neighbour(run, reference_data):
    for part in ("train", "test"):
        run("import", reference_data / "data" / "wsr" / f"los-a-{part}.npz", part)
    run("train", "train", "--out", "wsr.model")
    result = run("evaluate", "wsr.model", "test", "--training", "train", "--json")
    error_mm = result["network"]["mean_mm"]
    assert error_mm <= min(15, result["amplitude_neighbour"]["mean_mm"] / 5)
    assert result["refined"]["mean_mm"] <= 1.05 * error_mm
    assert result["trusted_share"] >= 0.8 and result["tolerance_mm"] <= 30
    assert result["trusted_within_tolerance"] >= 0.97
