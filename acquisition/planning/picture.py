"""A picture of a plan. Drawn with Pillow, since matplotlib takes longer to load than all the planning."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ...common.arrays import XY, Array
from ...common.errors import InputError
from ..rig_file import RigFile
from .campaign_file import CampaignFile
from .plan import Plan, choose_references

SIDE_PX, MARGIN_PX, KEY_PX = 900, 70, 230
INK, ALARM, FAINT = "#222222", "#d55e00", "#e6e6e6"
EARLY_TO_LATE = np.array([(45, 20, 100), (35, 140, 140), (245, 225, 70)])


def _colours(shares: Array) -> Array:
    parts: list[Array] = [np.interp(shares, (0, 0.5, 1), EARLY_TO_LATE[:, part]) for part in range(3)]
    return np.column_stack(parts).astype(np.uint8)


class _Sheet:
    """The room from above, with x to the right and y up."""

    def __init__(self, everything_mm: Array) -> None:
        self.low_mm, self.high_mm = everything_mm.min(0), everything_mm.max(0)
        self.px_per_mm = SIDE_PX / (self.high_mm - self.low_mm).max()
        self.width, self.height = (
            ((self.high_mm - self.low_mm) * self.px_per_mm + 2 * MARGIN_PX).astype(int).tolist()
        )
        self.image = Image.new("RGB", (self.width + KEY_PX, max(self.height, 420)), "white")
        self.pen = ImageDraw.Draw(self.image)
        self.font = ImageFont.load_default(15)

    def pixels(self, room_mm: Array) -> Array:
        offsets_px = (room_mm[..., :2] - self.low_mm) * self.px_per_mm + MARGIN_PX
        return np.rint(offsets_px * (1, -1) + (0, self.height)).astype(int)

    def write(self, at_px: XY, text: str, anchor: str = "lm") -> None:
        self.pen.text(at_px, " ".join(text.split()), INK, self.font, anchor)

    def mark(self, at_px: Sequence[float], kind: str) -> None:
        x, y = at_px
        if kind == "antennas":
            self.pen.rectangle((x - 3, y - 3, x + 3, y + 3), ALARM)
        elif kind == "home":
            self.pen.ellipse((x - 8, y - 8, x + 8, y + 8), outline=ALARM, width=2)
        elif kind == "references":
            self.pen.ellipse((x - 3, y - 3, x + 3, y + 3), "white", INK)
        else:
            self.pen.rectangle((x - 8, y - 6, x + 8, y + 6), FAINT, ALARM)

    def dots(self, room_mm: Array, colours: Array, size_px: int) -> None:
        canvas = np.array(self.image)
        x, y = (self.pixels(room_mm) - size_px // 2).T
        for right, down in np.ndindex(size_px, size_px):
            canvas[y + down, x + right] = colours
        self.image.paste(Image.fromarray(canvas))

    def grid(self) -> None:
        pitch_mm = min(
            p for p in np.outer(10.0 ** np.arange(8), (1, 2, 5)).ravel() if p * self.px_per_mm > 70
        )
        for axis in (0, 1):
            for value_mm in np.arange(
                np.ceil(self.low_mm[axis] / pitch_mm) * pitch_mm, self.high_mm[axis], pitch_mm
            ):
                ends_mm = np.array([self.low_mm, self.high_mm])
                ends_mm[:, axis] = value_mm
                (x0, y0), (x1, y1) = self.pixels(ends_mm).tolist()
                self.pen.line((x0, y0, x1, y1), FAINT)
                self.write(
                    (x0 - 14, y0) if axis else (x0, y0 + 20), f"{value_mm + 0:g}", "rm" if axis else "mm"
                )
        self.write((self.width / 2, self.height - 22), "x and y in the room (mm)", "mm")

    def key(self) -> None:
        left = self.width
        self.write((left, MARGIN_PX), "when it is measured")
        for row, colour in enumerate(_colours(np.linspace(0, 1, 160)).tolist()):
            self.pen.line((left, MARGIN_PX + 20 + row, left + 20, MARGIN_PX + 20 + row), tuple(colour))
        self.write((left + 28, MARGIN_PX + 28), "first")
        self.write((left + 28, MARGIN_PX + 172), "last")
        for row, kind in enumerate(("antennas", "home", "references", "keep-out")):
            self.mark((left + 10, MARGIN_PX + 215 + 26 * row), kind)
            self.write((left + 28, MARGIN_PX + 215 + 26 * row), kind)


def draw_plan(campaign: CampaignFile, rig: RigFile, plan: Plan, path: Path) -> None:
    antennas_mm = rig.array.positions_mm()[:, :2]
    outlines_mm = [np.array(table.outline_mm(table.travel_mm)) for table in rig.tables]
    sheet = _Sheet(np.vstack([antennas_mm, *outlines_mm]))
    sheet.grid()
    sheet.key()
    sheet.write((MARGIN_PX, 22), f"{campaign.name} on {rig.name}")
    stops, owners = plan.wanted.nonzero()
    room_mm = np.stack(
        [table.to_room(plan.targets_mm[:, index]) for index, table in enumerate(rig.tables)], 1
    )
    size_px = (
        5 if campaign.grid.points else int(np.clip(np.ceil(campaign.grid.step_mm * sheet.px_per_mm), 1, 5))
    )
    sheet.dots(room_mm[stops, owners], _colours(np.linspace(0, 1, len(plan)))[stops], size_px)
    for table, floor, outline_mm in zip(rig.tables, plan.floors, outlines_mm, strict=True):
        for (x0, y0), (x1, y1) in floor.zones_mm.clip(0, table.travel_mm):
            zone_mm = table.to_room(np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]))
            sheet.pen.polygon(sheet.pixels(zone_mm).ravel().tolist(), FAINT, ALARM)
        outline_px = sheet.pixels(outline_mm)
        sheet.pen.polygon(outline_px.ravel().tolist(), outline=INK)
        sheet.write((outline_px[:, 0].mean(), outline_px[:, 1].min() - 14), table.name, "mm")
        sheet.mark(outline_px[0].tolist(), "home")
    for kind, places_mm in (("references", room_mm[choose_references(plan)]), ("antennas", antennas_mm)):
        for at_px in sheet.pixels(places_mm).reshape(-1, 2).tolist():
            sheet.mark(at_px, kind)
    try:
        sheet.image.save(path, compress_level=1)
    except ValueError as error:
        raise InputError(f"{path}: {error}; name a .png") from error
