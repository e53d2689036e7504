"""A Wi-Fi radio's logs as a source of samples: one log, or a folder with a log for each position."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from ....common.arrays import Array
from ....common.errors import InputError
from ....common.spreadsheet import NoHeaderError, read_sheet
from ....common.wifi.cleaning import OTHER_KIND, OTHER_SENDER, REPEATED, Cleaner, choose, describe_changes
from ....common.wifi.nexmon import CHIPS
from ....common.wifi.packets import DAMAGED, Kind, by_value, parse_addresses, show_address, show_dropped
from ....common.wifi.rates import EVENED, RateLeveller
from ...records import NOMINAL_ANTENNAS, Samples, Setup, blank_labels
from ...tracker.columns import POSITION
from ...tracker.plain_files import ALIASES
from ...tracker.reading import length_factor
from ...tracker.row_times import UNIX_S, nearest_ns
from ..source import BLOCK_BYTES, ImportSource, Supplied, assume, nominal_antennas, table_around
from .wifi_logs import DECODERS, WifiFormat, radio_times, read_log, stray_stamps, unix_times_ns

MAX_CSI_BYTES = 4 * 10**9
FILE_COLUMN = {"file": ["log", "file name", "filename", "log file", "name"]}
NOT_LOGS = (".md", ".toml", ".ini", ".xlsx", ".ods")
NO_POSITION = (
    "No position was given, so every sample is labelled (0, 0, 0). That holds only if nothing moved; "
    "--position-mm or --trajectory gives labels."
)
Key = tuple[int, Kind]  # a sender, and a kind of packet


class _Rows:
    """CSI in one array, which is made as long as the log so far suggests. So it is seldom copied."""

    def __init__(self, kind: Kind) -> None:
        self._array, self._count = np.empty((0, kind.antennas, len(kind.tones)), np.complex64), 0

    @property
    def filled(self) -> Array:
        return self._array[: self._count]

    def more(self, count: int, share_read: float) -> Array:
        """Further rows, to be filled."""
        filled, shape = self.filled, self._array.shape[1:]
        self._count += count
        if self._count > len(self._array):
            expected = min(int(1.1 * self._count / share_read), MAX_CSI_BYTES // (8 * math.prod(shape)))
            self._array = np.empty((max(expected, self._count + len(filled) // 2), *shape), np.complex64)
            self._array[: len(filled)] = filled
        return self.filled[len(filled) :]


class _Kept(NamedTuple):
    """The packets to keep, in the log's order."""

    labels: Array
    csi: Array
    heads: Array


@dataclass
class Log:
    """Which packets to keep shows only at the end, so those of all senders and kinds are held."""

    path: Path
    dropped: Counter[str]
    heads: defaultdict[Key, list[Array]] = field(default_factory=lambda: defaultdict(list))
    csi: dict[Key, _Rows] = field(default_factory=dict[Key, _Rows])
    with_power: set[Kind] = field(default_factory=set[Kind])
    csi_bytes: int = 0

    def tally(self) -> Counter[Key]:
        return Counter({key: sum(map(len, heads)) for key, heads in self.heads.items()})


def decode_log(path: Path, format: WifiFormat, supplied: Supplied, room_bytes: int = MAX_CSI_BYTES) -> Log:
    decoder = DECODERS[format](supplied.chip)
    log, cleaners = Log(path, decoder.dropped), dict[Key, Cleaner]()
    for batch, share_read in read_log(path, decoder):
        for sender, rows in by_value(batch.heads["sender"]):
            key, packets = (sender, batch.kind), batch.only(rows)
            if key not in cleaners:
                cleaners[key], log.csi[key] = Cleaner(batch.kind), _Rows(batch.kind)
            cleaner = cleaners[key]
            new = packets.only(cleaner.are_new(packets))
            log.dropped[REPEATED] += len(packets) - len(new)
            log.heads[key].append(new.heads)
            log.csi_bytes += cleaner.csi(new, log.csi[key].more(len(new), share_read)).nbytes
        if batch.power_dbm is not None:
            log.with_power.add(batch.kind)
        if log.csi_bytes > room_bytes:
            raise InputError(
                f"{path}: one import takes up to {MAX_CSI_BYTES // 10**9} GB of CSI; import it in parts"
            )
    if not log.heads:
        dropped = f" (dropped: {text})" if (text := show_dropped(log.dropped)) else ""
        raise InputError(f"{path}: holds no whole packet in the {format} format{dropped}")
    return log


def wifi_source(path: Path, format: WifiFormat, supplied: Supplied) -> ImportSource:
    named = parse_addresses(supplied.transmitters)
    if format == "intel5300" and named:
        raise InputError("an Intel 5300's log names no sender; leave out --user")
    if supplied.chip and supplied.chip not in CHIPS.values():
        raise InputError(f"--chip {supplied.chip!r}: give {', '.join(dict.fromkeys(CHIPS.values()))}")
    if supplied.bandwidth_hz:
        raise InputError("a Wi-Fi log gives its own tones; leave out --bandwidth-hz")
    positions_mm, notes = _positions_mm(path, supplied)
    logs: list[Log] = []
    for file in positions_mm:
        logs.append(decode_log(file, format, supplied, MAX_CSI_BYTES - sum(log.csi_bytes for log in logs)))
    try:
        users, kind = choose(
            tally := sum((log.tally() for log in logs), Counter[Key]()), named, supplied.packets
        )
        centre_hz = kind.centre_or(supplied.carrier_hz)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    found = _choice(users, kind, tally) if format != "intel5300" else _choice((), kind, tally)
    if supplied.carrier_hz and centre_hz != supplied.carrier_hz:
        found.append(
            f"The {kind.width_mhz} MHz channel round --carrier-hz has its centre at {centre_hz / 1e6:g} MHz."
        )
    if kind.centre_hz and centre_hz != kind.centre_hz:
        notes.append(f"--carrier-hz replaced the log's {kind.centre_hz / 1e6:g} MHz.")
    each = [_samples(log, users, kind, positions_mm[log.path], format, supplied) for log in logs]
    changes = [*describe_changes(kind, has_power=kind in logs[0].with_power), *_level_rates(each, users)]
    labels, csi, _ = each[0] if len(each) == 1 else map(np.concatenate, zip(*each, strict=True))
    labels["point"] = labels["seq"] = np.arange(len(labels))
    if dropped := show_dropped(sum((log.dropped for log in logs), Counter[str]())):
        found.append(f"Packets left out: {dropped}.")
    if len(users) > 1:
        notes.append("The labels are taken to be the receiver's, and so are the same for every sender.")
    setup = Setup(
        name=path.stem,
        kind="grid",
        source="measured",
        carrier_hz=centre_hz,
        frequencies_hz=np.tile(kind.frequencies_hz(centre_hz), (len(users), 1)),
        antenna_positions_mm=nominal_antennas(kind.antennas, centre_hz),
        tables=tuple(
            table_around(f"tx{user + 1}", user, labels["position_mm"][labels["user"] == user])
            for user in range(len(users))
        ),
        scene={"imported_from": format, "changes": changes},
    )
    return ImportSource(
        assume(setup, *notes, NOMINAL_ANTENNAS),
        labels,
        _blocks(labels, csi),
        csi.__getitem__,
        antenna_step_deg=kind.step_deg,
        found=(*found, *changes),
    )


def _level_rates(logs: list[_Kept], users: tuple[int, ...]) -> list[str]:
    """Changes their CSI, alike in all logs. Gives a sentence if it changed any."""
    changed = 0
    for user in users:
        own = [np.flatnonzero(log.heads["sender"] == user) for log in logs]
        rates = np.bincount(
            np.concatenate([log.heads["rate"][rows] for log, rows in zip(logs, own, strict=True)])
        )
        if np.count_nonzero(rates) > 1:
            leveller = RateLeveller(usual := int(rates.argmax()))
            for log, rows in zip(logs, own, strict=True):
                leveller.learn(log.csi, log.heads, rows)
            for log in logs:
                changed += leveller.level(
                    log.csi, np.where(log.heads["sender"] == user, log.heads["rate"], usual)
                )
    return [f"{EVENED} That changed {changed:,} packets."] if changed else []


def _choice(users: tuple[int, ...], kind: Kind, tally: Counter[Key]) -> list[str]:
    found = [f"User {number} is the sender {show_address(user)}." for number, user in enumerate(users)]
    others = dict.fromkeys(key[1].name for key, _ in tally.most_common() if key[0] in (users or (0,)))
    if others := [name for name in others if name != kind.name]:
        found.append(f"--packets chooses another kind of packet: {'; '.join(others[:5])}.")
    return found


def _blocks(labels: Array, csi: Array) -> Iterator[Samples]:
    size = max(1, BLOCK_BYTES // csi[0].nbytes)
    for start in range(0, len(labels), size):
        yield Samples(labels[start : start + size], csi[start : start + size, ..., None].view(np.float32))


def _samples(
    log: Log, users: tuple[int, ...], kind: Kind, position_mm: Array, format: WifiFormat, supplied: Supplied
) -> _Kept:
    keys = [(user, kind) for user in users if (user, kind) in log.heads]
    for (sender, other), count in log.tally().items():
        log.dropped[OTHER_KIND if sender in users else OTHER_SENDER] += count * ((sender, other) not in keys)
    if not keys:
        raise InputError(
            f"{log.path}: unlike the other logs, it has no packet from the user like `{kind.name}`"
        )
    heads = np.concatenate([part for key in keys for part in log.heads[key]])
    csi = log.csi[keys[0]].filled if len(keys) == 1 else np.concatenate([log.csi[key].filled for key in keys])
    log.csi.clear()
    rows = heads["offset"].argsort(kind="stable")
    if format != "nexmon":  # whose only clock is the computer's
        rows = rows[~stray_stamps(heads["clock_us"][rows])]
        log.dropped[DAMAGED] += len(heads) - len(rows)
    if not np.array_equal(rows, np.arange(len(heads))):
        heads, csi = heads[rows], csi[rows]
    labels = blank_labels(len(heads))
    labels["table"] = labels["user"] = (heads["sender"][:, None] == users).argmax(axis=1)
    labels["position_mm"] = position_mm
    labels["station_time_ns"], labels["time_ns"] = _times_ns(log.path, heads, format, supplied)
    return _Kept(labels, csi, heads)


def _times_ns(path: Path, heads: Array, format: WifiFormat, supplied: Supplied) -> tuple[Array, Array]:
    """On the radio's clock; and for the labels, which is Unix time if that is known."""
    if format == "nexmon":
        radio_ns, restarts, unix_ns = heads["unix_ns"], np.zeros(1), heads["unix_ns"]
    else:
        radio_ns, restarts = radio_times(heads)
        unix_ns = unix_times_ns(heads["unix_ns"], radio_ns, restarts)
    if not supplied.log_start and (unix_ns.max() > UNIX_S[0] * 1e9 or not supplied.trajectory):
        return radio_ns, np.where(unix_ns > UNIX_S[0] * 1e9, unix_ns, 0)
    if restarts[-1]:
        raise InputError(
            f"{path}: the radio's clock starts anew at packet {int(restarts.argmax()) + 1:,}, so the times "
            "after that are unknown; divide the log there"
        )
    if supplied.log_start:
        first_ns = nearest_ns(
            "--log-start", supplied.log_start, path.stat().st_mtime_ns, supplied.tracker.zone
        )
        return radio_ns, radio_ns - radio_ns[0] + first_ns
    if supplied.tracker.start is None and supplied.tracker.offset_s is None:
        raise InputError(
            f"{path}: has no time of day. Give its first packet's with --log-start TIME; or, if the "
            "tracker's times count from that packet, add --start first"
        )
    return radio_ns, radio_ns


def _positions_mm(path: Path, supplied: Supplied) -> tuple[dict[Path, Array], list[str]]:
    """Of each log, in the order of import; and what was assumed."""
    files = _log_files(path, supplied)
    if supplied.labels:
        return _listed_positions(path, files, supplied.labels, supplied)
    if len(files) > 1 and not (supplied.trajectory or supplied.position_mm):
        raise InputError(
            f"{path}: holds {len(files)} files. Give each one's position with --labels FILE, a CSV with the "
            "columns file, x_mm, y_mm and z_mm"
        )
    if len(files) > 1 and (supplied.log_start or supplied.tracker.start):
        raise InputError(
            f"{path}: holds {len(files)} files, and one start cannot be that of each; name one log"
        )
    given_mm = np.full(3, np.nan) if supplied.trajectory else np.array(supplied.position_mm or (0, 0, 0))
    return dict.fromkeys(files, given_mm), [] if supplied.trajectory or supplied.position_mm else [
        NO_POSITION
    ]


def _log_files(path: Path, supplied: Supplied) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [path]
    others = (supplied.labels, supplied.trajectory, supplied.antennas, supplied.tracker.room_points)
    named = {other.resolve() for other in others if other}
    files = [file for file in sorted(path.iterdir()) if file.is_file() and not file.name.startswith(".")]
    if not (files := [file for file in files if file.resolve() not in named and file.suffix not in NOT_LOGS]):
        raise InputError(f"{path}: holds no logs")
    return files


def _listed_positions(
    path: Path, files: list[Path], listing: Path, supplied: Supplied
) -> tuple[dict[Path, Array], list[str]]:
    """Rows are matched by the log's name, never by their order."""
    try:
        sheet = read_sheet(listing, (*FILE_COLUMN, *POSITION[:2]), ("z_mm",), ALIASES | FILE_COLUMN)
    except NoHeaderError as error:
        raise InputError(f"{error}. For one log at one place, --position-mm X Y Z will do") from error
    axes = POSITION[: 2 + (sheet.has("z_mm") and any(sheet.text("z_mm")))]
    given = sheet.numbers(*axes, blank=math.nan)
    given *= length_factor(listing, given, 1.0 if sheet.states_unit("x_mm") else None, supplied.tracker.unit)
    by_name, positions_mm = defaultdict[str, set[Path]](set), dict[Path, Array]()
    for file in files:
        by_name[file.name.casefold()].add(file)
        by_name[file.stem.casefold()].add(file)
    for line, name, row_mm in zip(sheet.lines, sheet.text("file"), given, strict=True):
        meant = by_name[PureWindowsPath(name).name.casefold()]
        if not meant and not path.is_dir():
            continue
        if len(meant) != 1:
            raise InputError(f"{listing}, line {line}: {path} has {len(meant) or 'no'} logs named {name!r}")
        if (file := next(iter(meant))) in positions_mm or np.isnan(row_mm).any():
            raise InputError(f"{listing}, line {line}: {name!r} needs one row, with its whole position")
        positions_mm[file] = np.append(row_mm, supplied.height_mm or 0)[:3]
    if unlisted := [file.name for file in files if file not in positions_mm]:
        raise InputError(
            f"{listing}: has no row for {', '.join(unlisted[:5])}; add one, or move the file away"
        )
    no_height = len(axes) == 2 and supplied.height_mm is None
    return positions_mm, ["The labels had no z; it is set to 0."] * no_height
