"""Results as text for a person."""

from collections.abc import Sequence
from typing import Any

from ..core.card import ErrorComparison
from ..core.confidence import TRUSTED
from ..evaluation.score import METHODS

CHANCE_FIXES = (
    "Check the labels with `csirig audit`. If they are right, the samples lie too far apart for this radio: "
    "record them closer together, or with more antennas or bandwidth."
)
_FIGURES = {"mean": "Mean", "median": "Median", "p95": "95th percentile"}


def marked(simulated: bool) -> str:
    return " (simulated)" if simulated else ""


def _error(score: dict[str, float], figure: str) -> str:
    return f"{score[f'{figure}_mm']:.2f} mm ({score[f'{figure}_wavelengths']:.3f} wl)"


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    ]


def _scores(named: dict[str, dict[str, float]]) -> list[str]:
    rows = [
        [name, *(_error(score, f) for f in _FIGURES), f"{score['samples']:,}"]
        for name, score in named.items()
    ]
    return aligned([["Error (wl = wavelengths)", *_FIGURES.values(), "Samples"], *rows])


def _pictures(result: dict[str, Any]) -> str:
    return f"Pictures: {', '.join(map(str, result['pictures']))}"


def _errors_are_over(axes: Sequence[str]) -> list[str]:
    if len(axes) == 2:
        return []
    angle = ", of which a degree counts as a mm" * ("angle" in axes)
    return [f"Errors are distances over {', '.join(axes[:-1])} and {axes[-1]}{angle}."]


def describe_training(result: dict[str, Any]) -> str:
    model, simulated = result["model"], marked(result["simulated"])
    if carried := result["carried_over"]:
        return (
            f"Wrote {model}, carried over to the radio as it is now.\n"
            f"On the {carried['samples']} new samples{simulated}, each held out in turn: "
            f"{ErrorComparison(**carried)}."
        )
    compared, tried = ErrorComparison(**result["comparison"]), result["candidates_mm"]
    best_of = f", the best of {len(tried)} candidates" if len(tried) > 1 else ""
    lines = [
        f"Wrote {model}: {result['winner']}{best_of}.",
        *_errors_are_over(result["axes"]),
        f"Validation on held-out {result['held_out']}{simulated}: {compared}.",
    ]
    if result["near_chance"]:
        lines.append(f"The model trusts none of its estimates. {CHANCE_FIXES}")
    return "\n".join([*lines, f"`csirig evaluate` scores it on the {result['test']:,} test samples."])


def _trust(result: dict[str, Any]) -> list[str]:
    if result.get("trusted_share") is None:
        return []
    if (within := result["trusted_within_tolerance"]) is None:
        return ["The model trusts none of its estimates."]
    text = "The model trusts {trusted_share:.1%} of its estimates to {tolerance_mm:.1f} mm".format(**result)
    unfounded = ": do not rely on its trust here" if within < TRUSTED or result["near_chance"] else ""
    return [f"{text}, and {within:.1%} of those are within that{unfounded}."]


def describe_evaluation(result: dict[str, Any]) -> str:
    scored = result.get("model") or result["positions"]
    lines = [f"{scored} on {result['dataset']}{marked(result['simulated'])}: {result['selection']}", ""]
    lines += [*_scores({title: result[method] for method, title in METHODS.items() if method in result}), ""]
    if over := _errors_are_over(result["axes"]):
        named = [(*name.split("_"), error) for name, error in result["axis_errors"].items()]
        each = ", ".join(f"{axis} {error:.2f} {unit}" for axis, unit, error in named)
        lines += [*over, f"Mean error along each axis: {each}."]
    if result["near_chance"]:
        lines.append("That is near chance: hardly better than guessing the centre, or worse.")
    return "\n".join([*lines, *_trust(result), *result["notes"], _pictures(result)])


def describe_prediction(result: dict[str, Any]) -> str:
    text = "Wrote {samples:,} positions to {out}{0}.".format(
        marked(result["source"] == "simulated"), **result
    )
    if further := result["further_axes"]:
        text += f" --axes {','.join([*result['axes'], *further])} adds {' and '.join(further)}."
    if result["refined"] is not None:
        text += f" The local fit refined {result['refined']:,}."
    if result["untrusted"]:
        text += f" The model does not trust {result['untrusted']:,}; --confidence FILE.npy says which."
    return text


def describe_rooms(results: list[dict[str, Any]]) -> str:
    header = [
        "Mean error (wl = wavelengths)",
        *(r["dataset"] + marked(r["simulated"]) for r in results),
    ]
    rows = [
        [title, *(_error(result[method], "mean") for result in results)]
        for method, title in METHODS.items()
        if method in results[0]
    ]
    files = [f"{result['dataset']}: {result['model']}. {_pictures(result)}" for result in results]
    return "\n".join([*aligned([header, *rows]), "", f"Scored on {results[0]['selection']}.", *files])


def describe_crossing(result: dict[str, Any]) -> str:
    x_mm, y_mm = result["mean_error_vector_mm"]
    rooms = {
        f"In {result['trained_in']} (own)": result["own_room"],
        f"In {result['tested_in']}": result["other_room"],
    }
    lines = [
        f"Trained in {result['trained_in']}{marked(result['simulated'])}",
        "",
        *_scores(rooms),
        "",
    ]
    lines.append(f"Mean error vector, estimate minus truth: x {x_mm:+.2f} mm, y {y_mm:+.2f} mm")
    lines.append(
        f"A random training position misses by {result['random_guess_mm']:.0f} mm, "
        f"and their centre by {result['centre_guess_mm']:.0f} mm."
    )
    if result["trusted_share"] is not None:
        lines.append(f"The model trusts {result['trusted_share']:.1%} of its estimates in the other room.")
    return "\n".join([*lines, f"Model: {result['model']}. {_pictures(result)}"])
