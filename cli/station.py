"""Stations and bridges."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .shared import Json, report
from .twin import replay

app = typer.Typer()
station = typer.Typer(help="Serve a radio as a station, or test one.", no_args_is_help=True)
app.add_typer(station, name="station")
station.command()(replay)

LOOPBACK = "tcp://127.0.0.1:5555"
Endpoint = Annotated[str, typer.Option(help="Where to serve. Anywhere but loopback needs --keys.")]
Keys = Annotated[Path | None, typer.Option(help="The station's folder from `csirig station keys`.")]
Source = Annotated[str, typer.Option(help="measured; simulated; or replayed, if the CSI ignores the tables.")]
Timeout = Annotated[float, typer.Option(help="How long to wait for the radio.")]
Users = Annotated[int, typer.Option(help="How many users transmit.")]
Antennas = Annotated[int, typer.Option(help="How many antennas receive.")]
Subcarriers = Annotated[int, typer.Option(help="How many subcarriers each user has.")]
ClockGroups = Annotated[
    str | None,
    typer.Option(
        help="Antennas, from 0, that share a phase and a timing: 0-3/4-7, one or each.  [default: one]"
    ),
]
HasPhase = Annotated[bool, typer.Option("--phase/--no-phase", help="--no-phase: only amplitudes are valid.")]
Senders = Annotated[
    list[str] | None,
    typer.Option(metavar="MAC", help="A sender, if several are on the air. Repeat it for users 0, 1, ..."),
]
Packets = Annotated[
    str | None, typer.Option(help="Keep the kind of Wi-Fi packet whose name has this, not the commonest.")
]
Chip = Annotated[
    str | None, typer.Option(help="Nexmon: 4339, 43455c0, 4358 or 4366c0, if its packets do not say.")
]
Latency = Annotated[float, typer.Option(help="The most that the quickest packets take from antenna to here.")]
Listen = Annotated[float, typer.Option(help="How long to wait for the senders at the start.")]


@station.command()
def folder(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="Where the testbed saves its captures.")],
    trigger: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where the testbed listens.")],
    users: Users,
    antennas: Antennas,
    subcarriers: Subcarriers,
    carrier_hz: Annotated[float | None, typer.Option(help="The middle of the band.")] = None,
    bandwidth_hz: Annotated[float | None, typer.Option(help="Subcarriers x their spacing.")] = None,
    frequencies: Annotated[Path | None, typer.Option(help="Or a CSV with a column frequency_hz.")] = None,
    message: Annotated[str, typer.Option(help="The trigger; {id} is a new number.")] = r"capture {id}\n",
    keep_open: Annotated[bool, typer.Option("--keep-open", help="One connection for all triggers.")] = False,
    pattern: Annotated[str | None, typer.Option(help="Such as '*.mat' or 'csi_{id}.npy'.")] = None,
    axes: Annotated[str, typer.Option(help="Their order in the file.")] = "users,antennas,subcarriers",
    variable: Annotated[str | None, typer.Option(help="In a .mat file with several complex ones.")] = None,
    raw_type: Annotated[str, typer.Option(help="In a raw file: float32, float64 or int16.")] = "float32",
    big_endian: Annotated[bool, typer.Option("--big-endian", help="As LabVIEW writes raw files.")] = False,
    quiet_s: Annotated[float, typer.Option(help="How long a file must stay unchanged.")] = 0.05,
    delete: Annotated[bool, typer.Option("--delete", help="Delete used files, not move to taken/.")] = False,
    clock_groups: ClockGroups = None,
    has_phase: HasPhase = True,
    timeout_s: Timeout = 4.0,
    source: Source = "measured",
    endpoint: Endpoint = LOOPBACK,
    keys: Keys = None,
) -> None:
    """Trigger a LabVIEW or MATLAB testbed over TCP, and serve the file that it saves."""
    from contextlib import closing

    from ..rig.bridges.folder import FolderOptions, FolderSource
    from ..rig.bridges.options import from_options
    from ..rig.station.server import serve

    with closing(FolderSource(from_options(FolderOptions, context.params))) as radio:
        serve(radio, endpoint, keys)


@station.command()
def iq(
    context: typer.Context,
    streams: Annotated[list[str], typer.Argument(help="The ZeroMQ sinks' addresses, in antenna order.")],
    antennas: Antennas,
    carrier_hz: Annotated[float, typer.Option(help="What the receiver is tuned to.")],
    sample_rate_hz: Annotated[float, typer.Option(help="Of the receiver and the transmitters.")],
    users: Users = 4,
    subcarriers: Subcarriers = 100,
    sink: Annotated[str, typer.Option(help="The kind of sink: pub or push.")] = "pub",
    latency_s: Annotated[
        float | None,
        typer.Option(help="The most that the quickest samples take from the antenna to here (over 0.1)."),
    ] = None,
    stream_rate_hz: Annotated[
        float | None, typer.Option(help="Samples a second that arrive, if the flowgraph keeps only some.")
    ] = None,
    clock_groups: ClockGroups = None,
    has_phase: HasPhase = True,
    timeout_s: Timeout = 4.0,
    source: Source = "measured",
    endpoint: Endpoint = LOOPBACK,
    keys: Keys = None,
) -> None:
    """Estimate the users' channels from IQ samples that GNU Radio sends."""
    from contextlib import closing

    from ..rig.bridges.iq import IqOptions, IqSource
    from ..rig.bridges.options import from_options
    from ..rig.station.server import serve

    with closing(IqSource(from_options(IqOptions, context.params))) as radio:
        serve(radio, endpoint, keys)


@station.command()
def pilots(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write them.")],
    users: Users = 4,
    subcarriers: Subcarriers = 100,
    as_json: Json = False,
) -> None:
    """Write the users' pilot waveforms and the GNU Radio flowgraphs for `station iq`."""
    from ..rig.bridges.iq import PilotOptions, write_pilots
    from ..rig.bridges.options import from_options

    paths = write_pilots(folder, from_options(PilotOptions, context.params))
    report({"files": paths}, "\n".join(map(str, paths)), as_json)


@station.command()
def vna(
    context: typer.Context,
    resource: Annotated[
        str, typer.Argument(help="The analyser, as TCPIP::HOST::INSTR or TCPIP::HOST::5025::SOCKET.")
    ],
    dialect: Annotated[str, typer.Option(help="pna, ena, znb, or a .toml file of commands.")] = "pna",
    parameter: Annotated[str, typer.Option(help="What to measure.")] = "S21",
    start_hz: Annotated[float | None, typer.Option(help="Left out, the analyser keeps its own.")] = None,
    stop_hz: Annotated[float | None, typer.Option(help="Likewise.")] = None,
    points: Annotated[int | None, typer.Option(help="Likewise.")] = None,
    if_bandwidth_hz: Annotated[float | None, typer.Option(help="Likewise.")] = None,
    power_dbm: Annotated[float | None, typer.Option(help="Likewise.")] = None,
    users: Users = 1,
    antennas: Antennas = 1,
    switch: Annotated[str | None, typer.Option(help="The antenna switch's VISA resource.")] = None,
    select: Annotated[
        str, typer.Option(help="The switch's command, with {antenna}, {user} or {path}.")
    ] = "ROUT:CLOS (@{antenna});*OPC?",
    first_port: Annotated[int, typer.Option(help="The switch's number for the first of each.")] = 1,
    switch_settle_s: Annotated[float, typer.Option(help="The wait after switching.")] = 0.02,
    visa_library: Annotated[str, typer.Option(help="Such as @py, or FILE.yaml@sim.")] = "",
    clock_groups: ClockGroups = None,
    has_phase: HasPhase = True,
    timeout_s: Timeout = 4.0,
    source: Source = "measured",
    endpoint: Endpoint = LOOPBACK,
    keys: Keys = None,
) -> None:
    """Serve a SCPI network analyser, with an optional antenna switch."""
    from contextlib import closing

    from ..rig.bridges.options import from_options
    from ..rig.bridges.vna import VnaOptions, VnaSource
    from ..rig.station.server import serve

    with closing(VnaSource(from_options(VnaOptions, context.params))) as radio:
        serve(radio, endpoint, keys)


def _serve_wifi(context: typer.Context, options: Any) -> None:
    from contextlib import closing

    from ..rig.bridges.options import from_options
    from ..rig.station.server import serve
    from ..rig.wifi.bridge import WifiSource

    with closing(WifiSource(from_options(options, context.params))) as radio:
        typer.echo(radio.summary(), err=True)
        serve(radio, context.params["endpoint"], context.params["keys"] and Path(context.params["keys"]))
        typer.echo(radio.losses(), err=True)


@station.command()
def esp32(
    context: typer.Context,
    ports: Annotated[
        list[str], typer.Argument(metavar="PORT...", help="Each receiving board's serial port.")
    ],
    user: Senders = None,
    baud: Annotated[int, typer.Option(help="As the firmware's console is set.")] = 921_600,
    packets: Packets = None,
    carrier_hz: Annotated[
        float | None, typer.Option(help="The band's centre, if the board's is wrong.")
    ] = None,
    latency_s: Latency = 0.03,
    listen_s: Listen = 20.0,
    timeout_s: Timeout = 4.0,
    source: Source = "measured",
    endpoint: Endpoint = LOOPBACK,
    keys: Keys = None,
) -> None:
    """Serve ESP32 boards that run esp-csi or ESP32-CSI-Tool. Each board is one antenna."""
    from ..rig.wifi.radios import Esp32Options

    _serve_wifi(context, Esp32Options)


@station.command()
def nexmon(
    context: typer.Context,
    stream: Annotated[
        str, typer.Argument(metavar="PORT", help="A UDP port or ADDRESS:PORT; or a pcap pipe, - for stdin.")
    ] = "5500",
    user: Senders = None,
    chip: Chip = None,
    packets: Packets = None,
    latency_s: Latency = 0.03,
    listen_s: Listen = 20.0,
    timeout_s: Timeout = 4.0,
    source: Source = "measured",
    endpoint: Endpoint = LOOPBACK,
    keys: Keys = None,
) -> None:
    """Serve a Raspberry Pi, router or phone that runs Nexmon CSI."""
    from ..rig.wifi.radios import NexmonOptions

    _serve_wifi(context, NexmonOptions)


@station.command()
def feitcsi(
    context: typer.Context,
    stream: Annotated[
        str, typer.Argument(metavar="PORT", help="The file that FeitCSI writes; or a UDP port, or HOST:PORT.")
    ],
    carrier_hz: Annotated[float | None, typer.Option(help="The channel, such as 5180e6. Needed.")] = None,
    command: Annotated[str | None, typer.Option(help="Options to send to `feitcsi --udp-socket`.")] = None,
    user: Senders = None,
    packets: Packets = None,
    latency_s: Latency = 0.03,
    listen_s: Listen = 20.0,
    timeout_s: Timeout = 4.0,
    source: Source = "measured",
    endpoint: Endpoint = LOOPBACK,
    keys: Keys = None,
) -> None:
    """Serve an Intel AX200 or AX210 that FeitCSI reads."""
    from ..rig.wifi.radios import FeitCsiOptions

    _serve_wifi(context, FeitCsiOptions)


@station.command()
def check(
    context: typer.Context,
    endpoint: Annotated[str, typer.Argument(help="The station.")] = LOOPBACK,
    keys: Annotated[Path | None, typer.Option(help="The controller's folder of keys.")] = None,
    captures: Annotated[int, typer.Option(ge=2, help="How many frames to ask for.")] = 20,
    clock_s: Annotated[float, typer.Option(ge=0, help="How long to watch its clock.")] = 2.0,
    timeout_s: Annotated[float, typer.Option(help="How long to wait for a reply.")] = 5.0,
    as_json: Json = False,
) -> None:
    """Test a station against the protocol, and measure its latency and clock."""
    from ..rig.bridges.options import from_options
    from ..rig.radio import StationLink
    from ..rig.station.check import check_station

    link = from_options(StationLink, {**context.params, "carrier_hz": 1e9})  # the link makes no use of it
    result = check_station(link, captures, clock_s)
    report({"passed": result.passed, **vars(result)}, result.text(), as_json)
    raise typer.Exit(0 if result.passed else 1)


@station.command("keys")
def make_keys(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put them.")], as_json: Json = False
) -> None:
    """Make the keys for a station on another computer."""
    from ..rig.station import keys

    theirs, ours = keys.make_keys(folder)
    text = (
        f"Move {theirs} to the station's computer, and serve with --keys and its path there.\n"
        f"Add this to [station] in the rig file:\n\nkeys = '{ours.resolve()}'"
    )
    report({"station": theirs, "controller": ours}, text, as_json)
