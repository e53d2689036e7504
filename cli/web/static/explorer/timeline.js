// For users that stand still: the takes, the slider, and each user's value over time, or by a turntable's angle.
import { quantiles, series, themed } from "./colours.js";
import { Plot, number, text } from "./plots.js";

// By the slider's unit: how far it plays in a second, what the chart's axis bears, and how a moment is told.
const UNITS = {
  s: { pace: 1, sign: " s", told: (now, last) => `${number(now, last < 10 ? 2 : 1)} s` },
  deg: { pace: 30, sign: "\u00b0", told: (now) => `${number(now)}\u00b0` },
  slot: { pace: 5, sign: "", told: (now) => `slot ${now}` },
};
const find = (id) => document.getElementById(id);

export class Timeline {
  #starts = []; // each slot's first place, and then the take's end
  #playing = 0;
  #plot = null;

  // `on` has took() for another take, and moved() for another slot.
  constructor(facts, places, on) {
    Object.assign(this, { facts, places, on, unit: UNITS[facts.slider_unit], slider: find("time"), chooser: find("take") });
    this.chooser.selectedIndex = Math.max(0, facts.takes.findIndex((take) => take.walk !== null));
    this.#enterTake();
    this.chooser.onchange = () => (this.#enterTake(), on.took());
    this.slider.oninput = () => (this.#pause(), on.moved());
    find("play").onclick = () => (this.#playing ? this.#pause() : this.#play());
    find("trace").onpointerdown = find("trace").onpointermove = ({ buttons, offsetX }) => {
      if (!buttons || !this.#plot) return;
      const { left, right, across } = this.#plot;
      this.#pause();
      this.#goTo(across.low + ((offsetX - left) / (right - left)) * (across.high - across.low));
    };
  }

  get take() {
    return this.facts.takes[this.chooser.selectedIndex];
  }

  // The places of the slider's slot, from the first to one beyond the last.
  get slot() {
    return this.#starts.slice(+this.slider.value, +this.slider.value + 2);
  }

  #enterTake() {
    const [{ start, stop, walk }, { time }] = [this.take, this.places];
    this.#pause();
    this.#starts = [];
    for (let place = start; place <= stop; place++) {
      if (place === start || place === stop || time[place] !== time[place - 1]) this.#starts.push(place);
    }
    Object.assign(this.slider, { max: this.#starts.length - 2, value: 0 });
    document.querySelectorAll(".walk").forEach((line, n) => line.classList.toggle("other", n !== walk));
  }

  #goTo(moment) {
    const slot = Math.max(0, this.#starts.slice(0, -1).findLastIndex((place) => this.places.time[place] <= moment));
    if (slot === +this.slider.value) return;
    this.slider.value = slot;
    this.on.moved();
  }

  #play() {
    const [first, last] = [this.take.start, this.take.stop - 1].map((place) => this.places.time[place]);
    const now = this.places.time[this.slot[0]];
    const [from, began] = [now < last ? now : first, performance.now()];
    find("play").textContent = "Pause";
    this.#playing = setInterval(() => {
      const moment = from + ((performance.now() - began) / 1000) * this.unit.pace;
      this.#goTo(moment);
      if (moment >= last) this.#pause();
    }, 50);
  }

  #pause() {
    clearInterval(this.#playing);
    this.#playing = 0;
    find("play").textContent = "Play";
  }

  // `values` has one for each place up to the take's end.
  draw(values, unit, scale) {
    const [{ start, stop, marks }, { time, table }] = [this.take, this.places];
    const now = time[this.slot[0]];
    find("clock").textContent = this.slider.ariaValueText = this.unit.told(now, time[stop - 1]);
    const [low, high] = scale?.high === undefined ? quantiles(values, 0, 1) : [scale.low, scale.high];
    const room = (high - low) * 0.06 || 1;
    const across = { low: time[start], high: Math.max(time[stop - 1], time[start] + 1e-3), unit: this.unit.sign };
    const plot = (this.#plot = new Plot(find("trace"), across, { low: low - room, high: high + room, unit }));
    for (const [moment, key] of marks) {
      plot.upright(moment, themed("soft"), 1, [2, 3]);
      text(plot.pen, key, plot.x(moment) + 4, plot.top + 6, "left");
    }
    const traces = this.facts.tables.map(() => [[], []]);
    for (let place = start; place < stop; place++) {
      traces[table[place]][0].push(time[place]);
      traces[table[place]][1].push(values[place]);
    }
    traces.forEach((trace, n) => plot.line(...trace, series(n), 1.5));
    plot.upright(now, themed("ink"), 1.2);
    for (let [place, end] = this.slot; place < end; place++) plot.dots([now], [values[place]], series(table[place]), 4);
  }
}
