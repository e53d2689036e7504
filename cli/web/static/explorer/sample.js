// The cards about the chosen sample. Text from the dataset only ever becomes textContent.
import { INFERNO, RING, Scale, quantiles, series, themed } from "./colours.js";
import { Plot, number } from "./plots.js";
import { Refusal, ask, sentence } from "./server.js";

const MOST_LINES = 8; // more antennas make a picture
const DEGREES = [10, 15, 30, 45, 90, 180];
const find = (selector) => document.querySelector(selector);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const span = (values, unit) => ({ low: values[0], high: values.at(-1), unit });

// Gives the card's canvas, unless there is a reason for having no plot.
function card(id, lacking, ...legend) {
  const [canvas, empty] = [find(`#${id} canvas`), find(`#${id} .empty`)];
  [canvas.hidden, empty.hidden, empty.textContent] = [!!lacking, !lacking, lacking ? sentence(lacking) : ""];
  find(`#${id} .legend`).replaceChildren(...legend);
  return lacking ? null : canvas;
}

export class Inspector {
  sample = null;
  #angles = null;
  #part = "level_db";
  #wanted = null;
  #busy = false;
  #anglesAreBusy = false;

  // Calls `shown` for each sample that arrives.
  constructor(shown) {
    this.shown = shown;
    const parts = document.querySelectorAll("[data-part]");
    for (const button of parts) {
      button.onclick = () => {
        this.#part = button.dataset.part;
        for (const other of parts) other.setAttribute("aria-pressed", other === button);
        this.redraw();
      };
    }
    find("#panel").onchange = () => this.#askForAngles();
    find("#next-here").onclick = () => this.show(this.sample.place, this.sample.turn + 1);
    const resized = new ResizeObserver(() => this.redraw());
    for (const canvas of document.querySelectorAll(".plot canvas")) resized.observe(canvas);
  }

  // One request at a time, for the latest wish: a slider asks faster than answers come.
  async show(place, turn = 0) {
    this.#wanted = { place, turn };
    if (this.#busy) return;
    this.#busy = true;
    while (this.#wanted) {
      const wanted = this.#wanted;
      this.#wanted = null;
      try {
        this.sample = { ...wanted, ...(await ask("sample", wanted)) };
        this.#describe();
        this.#askForAngles();
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        this.sample = this.#angles = null;
        find("#sample-name").textContent = "Sample";
        find("#sample-facts").textContent = sentence(error.message);
        for (const part of ["#sample-place", "#sample .figures", "#claims"]) find(part).replaceChildren();
        for (const id of ["csi", "profile", "angles"]) card(id, "nothing to show");
      }
      this.redraw();
      this.shown();
    }
    this.#busy = false;
  }

  async #askForAngles() {
    find("#angles").ariaBusy = true;
    if (this.#anglesAreBusy) return;
    this.#anglesAreBusy = true;
    if (!this.#angles) find("#angles-note").textContent = "Calibrating\u2026";
    const wish = () => JSON.stringify({ row: this.sample?.row, panel: Math.max(0, find("#panel").selectedIndex) });
    for (let asked; this.sample && asked !== wish(); ) {
      asked = wish();
      this.#angles = await ask("angles", JSON.parse(asked)).catch((error) => ({ lacking: error.message }));
      if (this.sample) this.#drawAngles();
    }
    this.#anglesAreBusy = find("#angles").ariaBusy = false;
  }

  #describe() {
    const { sample_id, position_mm, facts, figures, claims, flags, turn, turns } = this.sample;
    find("#sample-name").textContent = `Sample ${sample_id}`;
    const parts = position_mm.flatMap((mm, axis) => (mm === null ? [] : `${"xyz"[axis]} ${number(mm)}`));
    find("#sample-place").textContent = `${parts.join("\u2002")} mm`;
    find("#sample-facts").textContent = facts.join(" \u00b7 ");
    find("#sample .figures").replaceChildren(
      ...figures.map(([name, value, unit]) => element("div", "", element("dt", "", name), element("dd", "", number(value), element("small", "", unit)))),
    );
    find("#claims").replaceChildren(
      ...claims.map(([name, passed]) =>
        Object.assign(element("span", `badge ${passed ? "good" : "warn"}`, `${passed ? "\u2713" : "?"} ${name}`), { title: passed ? "Passed a check" : "Not shown by any check" }),
      ),
      ...flags.map((words) => element("span", "badge bad", words)),
    );
    Object.assign(find("#next-here"), { hidden: turns < 2, textContent: `Next here (${turn + 1} of ${turns})` });
  }

  redraw() {
    if (!this.sample) return;
    this.#drawCsi();
    this.#drawProfile();
    if (this.#angles) this.#drawAngles();
  }

  #drawCsi() {
    const { antennas, offsets_mhz, [this.#part]: rows } = this.sample.csi;
    const isPhase = this.#part === "phase_deg";
    const [unit, asLines] = [isPhase ? "deg" : "dB", antennas <= MOST_LINES && offsets_mhz.length > 1];
    const keys = asLines ? rows.map((_, n) => element("span", "", element("i", `key c${n}`), n)) : [];
    const canvas = card("csi", null, ...(keys.length > 1 ? ["antenna", ...keys] : []));
    find("#csi-note").textContent = offsets_mhz.length > 1 ? "Frequency from the band's centre." : "";
    const [least, low, high, most] = quantiles(rows.flat(), 0, 0.02, 0.998, 1);
    const up = isPhase ? { low: -180, high: 180, unit, steps: [90, 180] } : { low: least - 1, high: most + 1, unit };
    if (offsets_mhz.length === 1) {
      const plot = new Plot(canvas, { low: -0.5, high: antennas - 0.5, unit: " (antenna)", steps: [1] }, up);
      plot.dots(rows.map((_, n) => n * Math.ceil(antennas / rows.length)), rows.flat(), themed("accent"), 3);
    } else if (asLines) {
      const plot = new Plot(canvas, span(offsets_mhz, " MHz"), up);
      for (const [n, row] of rows.entries()) plot[isPhase ? "dots" : "line"](offsets_mhz, row, series(n));
    } else {
      const scale = isPhase ? new Scale(-180, 180, RING) : new Scale(low, high);
      const plot = new Plot(canvas, span(offsets_mhz, " MHz"), { low: -0.5, high: antennas - 0.5, unit: "antenna" }, scale, unit);
      plot.picture(evenly(offsets_mhz, rows), scale, false);
    }
  }

  #drawProfile() {
    const { lacking, delay_ns, level_db, resolution_ns } = this.sample.profile;
    const canvas = card("profile", lacking, lacking ? "" : `resolves ${+resolution_ns.toPrecision(2)} ns`);
    find("#profile-note").textContent = lacking ? "" : "Delay after the strongest arrival.";
    if (!canvas) return;
    const low = Math.max(-70, Math.floor(quantiles(level_db, 0.03)[0] / 10 - 0.3) * 10);
    new Plot(canvas, span(delay_ns, " ns"), { low, high: 0, unit: "dB" }).area(delay_ns, level_db, themed("accent"));
  }

  #drawAngles() {
    const { lacking, calibration = "", panels = [], azimuth_deg, delay_ns, level_db, arrival } = this.#angles;
    const chooser = find("#panel");
    if (!chooser.length) chooser.append(...panels.map((name) => new Option(name)));
    chooser.hidden = chooser.length < 2;
    const told = (which) => [arrival[`${which}azimuth_deg`], arrival[`${which}elevation_deg`]].flatMap((deg) => (deg === null ? [] : `${number(deg)}\u00b0`)).join(", elevation ");
    const legend = lacking ? [] : [element("span", "", `first arrival ${told("")}`), element("span", "", `\u250a label ${told("label_")}`)];
    const canvas = card("angles", lacking, ...legend);
    find("#angles-note").textContent = lacking ? "" : `Azimuth from +x towards +y. ${calibration}`;
    if (!canvas) return;
    const across = { ...span(azimuth_deg, "\u00b0"), steps: DEGREES };
    if (delay_ns.length === 1) {
      const plot = new Plot(canvas, across, { low: -30, high: 0, unit: "dB" });
      plot.area(azimuth_deg, level_db[0], themed("accent"));
      return plot.upright(arrival.label_azimuth_deg, themed("ink"), 1, [3, 4]);
    }
    const scale = new Scale(-30, 0, INFERNO);
    const plot = new Plot(canvas, across, span(delay_ns, "delay, ns"), scale, "dB");
    plot.picture(level_db, scale, true);
    plot.upright(arrival.label_azimuth_deg, "#6fdcff", 1, [3, 4]);
  }
}

// Columns at even steps of frequency. A gap in the band stays empty.
function evenly(tones, rows) {
  const [gap] = quantiles(tones.slice(1).map((tone, n) => tone - tones[n]), 0.5);
  const width = tones.at(-1) - tones[0];
  const count = Math.max(2, Math.min(1024, Math.round(width / gap) + 1));
  const columns = Array.from({ length: count }, (_, n) =>
    tones.findIndex((tone) => Math.abs(tone - tones[0] - (n * width) / (count - 1)) < 0.6 * Math.max(gap, width / count)),
  );
  return rows.map((row) => columns.map((column) => row[column] ?? null));
}
