"""Bring up tables."""

import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer

from .shared import Json, Rig, report

app = typer.Typer()
Stage = Literal["table", "rail", "gantry", "turntable"]
Radio = Literal["array", "vna", "sdr", "wifi"]
STAGE_HELP = "an XY table, a rail, an XYZ gantry or a turntable"
RADIO_HELP = "a testbed with an antenna array, a network analyser, a 2 x 2 SDR or Wi-Fi boards"


def _ask_what_the_lab_has() -> dict[str, Any]:
    from ..acquisition.bringup.first_files import RADIOS

    def choose(question: str, words: tuple[str, ...]) -> Any:
        while (
            word := typer.prompt(f"{question}\n  {', '.join(words)}", words[0]).strip().lower()
        ) not in words:
            typer.echo("Type one of those words.")
        return word

    stage = choose(f"What moves the antenna: {STAGE_HELP}?", get_args(Stage))
    radio = choose(f"What measures the channel: {RADIO_HELP}?", get_args(Radio))
    return {
        "stage": stage,
        "radio": radio,
        "receivers": typer.prompt("How many such receivers?", 1),
        "transmitters": typer.prompt("How many transmit antennas on a carriage?", RADIOS[radio].transmitters),
        "carrier_hz": 1e9 * typer.prompt("At which frequency, in GHz?", RADIOS[radio].carrier_hz / 1e9),
        "twin": typer.confirm("Simulate this lab, to try it without hardware?"),
    }


@app.command()
def init(
    file: Annotated[Path, typer.Argument(help="The new rig file.")] = Path("rig.toml"),
    stage: Annotated[
        Stage | None, typer.Option(case_sensitive=False, help=f"What moves the antenna: {STAGE_HELP}.")
    ] = None,
    radio: Annotated[
        Radio | None, typer.Option(case_sensitive=False, help=f"What measures the channel: {RADIO_HELP}.")
    ] = None,
    receivers: Annotated[int | None, typer.Option(help="How many such radios receive.")] = None,
    transmitters: Annotated[
        int | None, typer.Option(help="Antennas that send from each carriage. By default 1, or an SDR's 2.")
    ] = None,
    carrier_hz: Annotated[float | None, typer.Option(help="By default, one that suits the radio.")] = None,
    twin: Annotated[bool | None, typer.Option(help="Simulate the lab, to try it without hardware.")] = None,
    only_list: Annotated[bool, typer.Option("--list", help="Only list the USB serial ports.")] = False,
    as_json: Json = False,
) -> None:
    """Ask what your lab has, and write a first rig file and a small campaign for it.

    With any option, or without a terminal, it asks nothing. The rest is then an XY table and one array.
    """
    from ..acquisition.bringup.first_files import Lab
    from ..acquisition.bringup.init import list_ports, require_new, write_campaign_file, write_rig_file

    given = {
        "stage": stage,
        "radio": radio,
        "receivers": receivers,
        "transmitters": transmitters,
        "carrier_hz": carrier_hz,
        "twin": twin,
    }
    answers: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    if not (answers or only_list or as_json) and sys.stdin.isatty() and sys.stdout.isatty():
        require_new(file)
        answers = _ask_what_the_lab_has()
    lab, campaign = Lab(**answers), None
    ports = [] if lab.twin and not only_list else list_ports()
    lines = [f"{port.port}\n    {port.about}" for port in ports] or ["No USB serial port was found."]
    if not only_list:
        write_rig_file(file, ports, lab)
        edit = f"Wrote {file}. Correct the lines marked EDIT, then run `csirig doctor --rig {file}`."
        lines = [f"Wrote {file}, a simulated lab."] if lab.twin else [*lines, edit]
        campaign = write_campaign_file(file, lab)
        lines.append(
            f"Wrote {campaign}, a small campaign. See it with `csirig plan {campaign} --rig {file}`."
            if campaign
            else "There is a campaign.toml already, which is left as it is."
        )
    result = {"ports": list(map(asdict, ports)), "file": None if only_list else file, "campaign": campaign}
    report(result, "\n".join(lines), as_json)


@app.command()
def doctor(
    rig: Rig,
    move: Annotated[
        bool | None, typer.Option(help="Home and move the tables, to see which user rides on which.")
    ] = None,
    test_stop: Annotated[
        bool | None,
        typer.Option(help="Wait for one press of the emergency stop, and say how it was understood."),
    ] = None,
    out: Annotated[Path, typer.Option(help="Where datasets will go.")] = Path(),
    as_json: Json = False,
) -> None:
    """Check ports, boards, the station, the antennas and the disk, and say how to fix what is wrong."""
    from ..acquisition.bringup.doctor.checks import examine
    from ..acquisition.bringup.doctor.findings import Diagnosis
    from ..acquisition.rig_file import load_rig

    def may_move() -> bool:
        if move is None and sys.stdin.isatty() and not as_json:
            return typer.confirm(
                "Is everyone clear? Home and move the tables, to see which user rides on which?"
            )
        return bool(move)

    def will_press() -> bool:
        if test_stop is None and sys.stdin.isatty() and not as_json:
            return typer.confirm("Test the emergency stop now? Nothing moves.", default=True)
        return bool(test_stop)

    findings: list[Diagnosis] = []
    for finding in examine(load_rig(rig), out, may_move, will_press, lambda text: typer.echo(text, err=True)):
        findings.append(finding)
        if not as_json:
            typer.echo(str(finding))
    failures, warnings = (sum(found.verdict == verdict for found in findings) for verdict in ("FAIL", "warn"))
    result = {"passed": not failures, "findings": list(map(asdict, findings))}
    report(result, f"Failures: {failures}. Warnings: {warnings}.", as_json)
    raise typer.Exit(1 if failures else 0)


@app.command()
def clear(
    rig: Annotated[str, typer.Option(help="The rig file, or the name of the rig that is stopped.")],
    zeroed: Annotated[
        list[str] | None, typer.Option(metavar="TABLE", help="You have brought it to (0, 0).")
    ] = None,
) -> None:
    """Release a safety stop, after inspecting the rig."""
    from ..acquisition.devices.carriage import why_it_cannot_home
    from ..acquisition.devices.interlock import Interlock, latched_rig_file
    from ..acquisition.devices.open_rig import claim_rig
    from ..acquisition.monitoring.aftermath import note_clearing
    from ..acquisition.queue.steering import jobs_after_clearing
    from ..acquisition.rig_file import load_rig

    rig_file = load_rig(rig if Path(rig).is_file() else latched_rig_file(rig) or rig)
    interlock = Interlock(rig_file)
    for name in zeroed or []:
        with nullcontext() if rig_file.twin else claim_rig(rig_file):  # a command may be driving it
            interlock.mark_zeroed(name)
        typer.echo(f"Table {name} counts as standing at (0, 0).")
    reason = interlock.clear()
    typer.echo(f"Cleared: {reason}" if reason else f"Rig {rig_file.name} had no safety stop.")
    for table in rig_file.tables if reason and not rig_file.twin else ():
        if hindrance := why_it_cannot_home(table, interlock):
            typer.echo(f"Before the next run: {hindrance}.")
        elif table.keep_out and not table.way_home_clear and table.name not in (zeroed or []):
            typer.echo(
                f"Table {table.name} will home from where it stopped. If you have moved its carriage, that "
                f"could cross a keep-out zone: bring it to (0, 0), and add --zeroed {table.name}."
            )
    if reason:
        for line in jobs_after_clearing(rig_file.name):
            typer.echo(line)
        note_clearing(rig_file.name, interlock.command("clear"))


@app.command()
def jog(
    rig: Rig,
    table: Annotated[str | None, typer.Option(help="Its name, if the rig has several.")] = None,
    free: Annotated[bool, typer.Option("--free", help="Move it without homing or travel limits.")] = False,
) -> None:
    """Move and zero a table by keyboard."""
    from ..acquisition.bringup.jog import jog_table
    from ..acquisition.rig_file import load_rig
    from .keyboard import single_keys

    def show(status: str, message: str | None) -> None:
        typer.echo("\r\x1b[K" + (f"{message}\n" if message else "") + status, nl=False)

    rig_file = load_rig(rig)
    with single_keys() as read_key:
        try:
            jog_table(rig_file, table, free, read_key, show)
        finally:
            typer.echo()
