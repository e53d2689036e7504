"""Results as text for a person."""

from typing import Any

from ..evaluation.score import METHODS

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


def describe_training(result: dict[str, Any]) -> str:
    return (
        f"Wrote {result['model']} after {result['steps']:,} steps on {result['train']:,} samples. "
        f"Validation error: {result['validation_error_mm']:.2f} mm{marked(result['simulated'])}.\n"
        f"`csirig evaluate` scores it on the {result['test']:,} test samples."
    )


def describe_evaluation(result: dict[str, Any]) -> str:
    lines = [
        f"{result['model']} on {result['dataset']}{marked(result['simulated'])}: {result['selection']}",
        "",
    ]
    lines += [*_scores({title: result[method] for method, title in METHODS.items() if method in result}), ""]
    if result["trusted_share"] is not None:
        lines.append(
            "The model trusts {trusted_share:.1%} of its estimates to {tolerance_mm:.0f} mm.".format(**result)
        )
    return "\n".join([*lines, *result["notes"], _pictures(result)])


def describe_prediction(result: dict[str, Any]) -> str:
    text = "Wrote {samples:,} positions to {out}{0}.".format(
        marked(result["source"] == "simulated"), **result
    )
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
        [title, *(_error(result[method], "mean") for result in results)] for method, title in METHODS.items()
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
