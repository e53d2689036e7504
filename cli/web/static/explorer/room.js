// The map: the live page's drawing of the room, over coloured places. It pans, zooms and takes clicks.
// Positions are in that drawing's units.
import { css, themed } from "./colours.js";
import { disc, fresh, number, roundUp, stroke, text } from "./plots.js";

const MOST_DOTS = 30000; // more are drawn as squares, which is quicker
const MOST_ZOOM = 500;
const DRAG_PX = 6;
const REACH_PX = 44; // a click farther from every place chooses none
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class Room {
  #view = { zoom: 1, x: 0, y: 0 };
  #pointers = new Map();
  #moved = 0;
  #frame = 0;
  #groundIsStale = true;
  #range = [0, 0];
  #colours = null;
  #marks = [];
  #turnedSide = null;

  // `on` has chosen(place) and pointed(place or null).
  constructor(stage, facts, places, on) {
    Object.assign(this, { stage, facts, places, on, drawing: stage.querySelector(":scope > svg") });
    this.box = this.#extent();
    this.showAll();
    new ResizeObserver(() => this.redraw()).observe(stage);
    this.#listen();
  }

  // Of all that is drawn. The drawing's own frame is wider than a tall room needs.
  #extent() {
    let { x: left, y: top, width, height } = this.drawing.getBBox();
    if (!width && !height) [left, top] = [this.places.x[0], this.places.y[0]];
    let [right, bottom] = [left + width, top + height];
    const half = (this.facts.size_mm * this.facts.units_per_mm) / 2;
    const { x, y } = this.places;
    for (let place = 0; place < x.length; place++) {
      left = Math.min(left, x[place] - half);
      right = Math.max(right, x[place] + half);
      top = Math.min(top, y[place] - half);
      bottom = Math.max(bottom, y[place] + half);
    }
    [width, height] = [Math.max(right - left, 50), Math.max(bottom - top, 50)];
    return { x: (left + right - width) / 2, y: (top + bottom - height) / 2, width, height };
  }

  get pxPerUnit() {
    const { clientWidth, clientHeight } = this.stage;
    return this.#view.zoom * Math.max(1e-3, Math.min((clientWidth - 24) / this.box.width, (clientHeight - 64) / this.box.height));
  }

  toPx(x, y) {
    const scale = this.pxPerUnit;
    return [(x - this.#view.x) * scale + this.stage.clientWidth / 2, (y - this.#view.y) * scale + this.stage.clientHeight / 2 - 12];
  }

  #toUnits(xPx, yPx) {
    const [x, y] = this.toPx(0, 0);
    return [(xPx - x) / this.pxPerUnit, (yPx - y) / this.pxPerUnit];
  }

  millimetres(place) {
    const { origin, units_per_mm } = this.facts;
    return [(this.places.x[place] - origin[0]) / units_per_mm, (origin[1] - this.places.y[place]) / units_per_mm];
  }

  // Of the places that are shown; with `heading`, only of those that lie that way.
  nearest(x, y, heading = null) {
    let [best, least] = [null, Infinity];
    const [[start, stop], { x: xs, y: ys }] = [this.#range, this.places];
    for (let place = start; place < stop; place++) {
      const dx = xs[place] - x;
      const dy = ys[place] - y;
      const square = dx * dx + dy * dy;
      if (square >= least || (heading && dx * heading[0] + dy * heading[1] <= 0.7 * Math.sqrt(square))) continue;
      best = place;
      least = square;
    }
    return best;
  }

  // Shows the places from start to stop. `colours` has a pixel for each place, or is null.
  show(start, stop, colours) {
    [this.#range, this.#colours] = [[start, stop], colours];
    this.redraw();
  }

  // Each is { x, y, kind }: "chosen", "target", "null" or "walker".
  mark(marks) {
    this.#marks = marks;
    this.redraw(false);
  }

  showAll() {
    this.#view = { zoom: 1, x: this.box.x + this.box.width / 2, y: this.box.y + this.box.height / 2 };
    this.redraw();
  }

  // The measured area that the chosen place is in, or is nearest to. Gives the zoom that shows it whole.
  #area() {
    const { x, y } = this.#marks.find((mark) => mark.kind === "chosen") ?? this.#view;
    const away = ([left, top, width, height]) => Math.hypot(left + width / 2 - x, top + height / 2 - y);
    const [left, top, width, height] = this.facts.areas.toSorted((a, b) => away(a) - away(b))[0];
    const fit = Math.min(this.stage.clientWidth / width, (this.stage.clientHeight - 64) / height) / 1.1;
    return { zoom: Math.min((fit * this.#view.zoom) / this.pxPerUnit, MOST_ZOOM), x: left + width / 2, y: top + height / 2 };
  }

  showArea(leastZoom = 1) {
    if (!this.facts.areas.length || this.#area().zoom <= leastZoom) return;
    this.#view = this.#area();
    this.redraw();
  }

  // Keeps `at` where it is on the screen: by default the chosen place, or else the middle.
  zoom(factor, at = null) {
    const chosen = this.#marks.find((mark) => mark.kind === "chosen");
    const [x, y] = at ?? (chosen ? [chosen.x, chosen.y] : [this.#view.x, this.#view.y]);
    const zoom = Math.max(1, Math.min(this.#view.zoom * factor, MOST_ZOOM));
    if (zoom === 1) return this.showAll();
    const kept = at ? this.#view.zoom / zoom : 0;
    this.#view = { zoom, x: x + (this.#view.x - x) * kept, y: y + (this.#view.y - y) * kept };
    this.#pan(0, 0);
  }

  #pan(xPx, yPx) {
    if (this.#view.zoom === 1) return;
    const { x, y, width, height } = this.box;
    this.#view.x = Math.max(x, Math.min(this.#view.x - xPx / this.pxPerUnit, x + width));
    this.#view.y = Math.max(y, Math.min(this.#view.y - yPx / this.pxPerUnit, y + height));
    this.redraw();
  }

  redraw(groundToo = true) {
    this.#groundIsStale ||= groundToo;
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      if (this.#groundIsStale) this.#drawGround();
      this.#groundIsStale = false;
      this.#drawMarks();
    });
  }

  #drawGround() {
    const { stage, facts, pxPerUnit } = this;
    const [xUnits, yUnits] = this.#toUnits(0, 0);
    this.drawing.setAttribute("viewBox", [xUnits, yUnits, stage.clientWidth / pxPerUnit, stage.clientHeight / pxPerUnit].join(" "));
    stage.style.setProperty("--units-per-px", 1 / pxPerUnit);
    Object.assign(stage.querySelector("#zoom-all"), { textContent: this.#view.zoom > 1 ? "Room" : "Area", disabled: this.#view.zoom === 1 && !facts.areas.length });
    stage.classList.toggle("zoomed", this.#view.zoom > 1);
    const canvas = stage.querySelector("#ground");
    const { pen } = fresh(canvas);
    const [start, stop] = this.#range;
    if (!this.#colours || facts.takes.length || !canvas.width || !canvas.height) return;
    const sidePx = facts.size_mm * facts.units_per_mm * pxPerUnit;
    const [left, top] = this.toPx(0, 0);
    if (!facts.on_grid && stop - start <= MOST_DOTS) {
      const radius = Math.max(stop - start > 500 ? 2.2 : 5, Math.min(sidePx * 0.7, 9));
      for (let place = start; place < stop; place++) {
        disc(pen, left + this.places.x[place] * pxPerUnit, top + this.places.y[place] * pxPerUnit, radius, css(this.#colours[place]));
      }
      return;
    }
    const image = pen.createImageData(canvas.width, canvas.height);
    const [scale, side] = [pxPerUnit * devicePixelRatio, sidePx * devicePixelRatio];
    const square = (size) => this.#squares(image, left * devicePixelRatio, top * devicePixelRatio, scale, size / 2);
    // Upright squares leave chinks in a grid that is turned, so larger ones go beneath.
    const beneath = side > 3 && facts.on_grid ? (this.#turnedSide ??= this.#widestTurn()) : 1.4;
    square(Math.max(side * beneath, (facts.on_grid ? 1.4 : 2.5) * devicePixelRatio));
    if (side > 3) square(side);
    pen.putImageData(image, 0, 0);
  }

  // The side of an upright square that covers one of the grid's, in steps.
  #widestTurn() {
    const { x, y } = this.places;
    const sides = Array.from({ length: 12 }, (_, n) => {
      const place = Math.floor(((n * 0.618) % 1) * x.length);
      const next = this.nearest(x[place], y[place], [1, 0]) ?? place;
      const [dx, dy] = [Math.abs(x[next] - x[place]), Math.abs(y[next] - y[place])];
      return (dx + dy) / Math.hypot(dx, dy) || 1;
    });
    return Math.max(...sides) + 0.02;
  }

  #squares({ data, width, height }, left, top, scale, half) {
    const [pixels, colours, { x: xs, y: ys }] = [new Uint32Array(data.buffer), this.#colours, this.places];
    for (let place = this.#range[0]; place < this.#range[1]; place++) {
      const x = left + xs[place] * scale + 0.5;
      const y = top + ys[place] * scale + 0.5;
      const x0 = Math.max(0, x - half) | 0;
      const x1 = Math.min(width, x + half) | 0;
      const y1 = Math.min(height, y + half) | 0;
      for (let row = Math.max(0, y - half) | 0; row < y1 && x0 < x1; row++) {
        for (let at = row * width + x0, end = row * width + x1; at < end; at++) pixels[at] = colours[place];
      }
    }
  }

  #drawMarks() {
    const { pen, height } = fresh(this.stage.querySelector("#marks"));
    const pxPerMm = this.pxPerUnit * this.facts.units_per_mm;
    if (this.facts.takes.length) this.#drawUsers(pen);
    for (const { x: xUnits, y: yUnits, kind } of this.#marks) {
      const [x, y] = this.toPx(xUnits, yUnits);
      if (kind === "walker") this.#drawWalker(pen, x, y, Math.max(7, 200 * pxPerMm));
      else this.#drawMark(pen, x, y, kind, this.facts.takes.length ? 18 : 9);
    }
    const rulerMm = roundUp(45 / pxPerMm);
    const end = 3 + rulerMm * pxPerMm;
    pen.fillStyle = themed("card");
    pen.beginPath();
    pen.roundRect(-8, height - 24, end + 76, 32, 8);
    pen.fill();
    stroke(pen, [[3, height - 15], [3, height - 8], [end, height - 8], [end, height - 15]], themed("soft"));
    text(pen, `${number(rulerMm, rulerMm < 1 ? 1 : 0)} mm`, end + 7, height - 11, "left");
  }

  #drawUsers(pen) {
    const [start, stop] = this.#range;
    const users = Array.from({ length: stop - start }, (_, n) => this.toPx(this.places.x[start + n], this.places.y[start + n]));
    const antennas = this.facts.antennas.map(([x, y]) => this.toPx(x, y));
    pen.globalAlpha = Math.min(0.4, 0.8 / Math.sqrt(antennas.length));
    for (const user of users) for (const antenna of antennas) stroke(pen, [user, antenna], themed("soft"), 0.6);
    pen.globalAlpha = 1;
    for (const [n, [x, y]] of users.entries()) {
      disc(pen, x, y, 15, themed("card"));
      disc(pen, x, y, 13, this.#colours ? css(this.#colours[start + n]) : themed("line"));
      text(pen, this.facts.tables[this.places.table[start + n]].slice(0, 16), x + 25, y, "left", themed("ink"));
    }
  }

  #drawWalker(pen, x, y, radius) {
    pen.globalAlpha = 0.25;
    disc(pen, x, y, radius, themed("bad"));
    pen.globalAlpha = 1;
    disc(pen, x, y, 4, themed("bad"));
    text(pen, "walker", x, y - radius - 8, "center", themed("bad"));
  }

  // White on black shows on every colour. No mark covers its own place.
  #drawMark(pen, x, y, kind, radius) {
    pen.beginPath();
    if (kind === "chosen") pen.arc(x, y, radius, 0, 2 * Math.PI);
    else {
      for (let arm = 0; arm < 4; arm++) {
        const angle = ((arm + (kind === "null" ? 0.5 : 0)) * Math.PI) / 2;
        pen.moveTo(x + (radius + 2) * Math.cos(angle), y + (radius + 2) * Math.sin(angle));
        pen.lineTo(x + (radius + 9) * Math.cos(angle), y + (radius + 9) * Math.sin(angle));
      }
    }
    const onColour = !this.facts.takes.length;
    Object.assign(pen, { lineCap: "round", strokeStyle: onColour ? "#000a" : themed("card"), lineWidth: 4 }).stroke();
    Object.assign(pen, { strokeStyle: kind === "null" ? "#22b8e6" : onColour ? "#fff" : themed("ink"), lineWidth: 2 }).stroke();
  }

  #at({ clientX, clientY }) {
    const { left, top } = this.stage.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  #under(event) {
    const [x, y] = this.#toUnits(...this.#at(event));
    const place = this.nearest(x, y);
    const reach = Math.max(REACH_PX / this.pxPerUnit, this.facts.size_mm * this.facts.units_per_mm);
    return place !== null && Math.hypot(this.places.x[place] - x, this.places.y[place] - y) <= reach ? place : null;
  }

  #drag(event) {
    const [before, now] = [this.#pointers.get(event.pointerId), this.#at(event)];
    const other = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
    this.#pointers.set(event.pointerId, now);
    this.#moved += other ? DRAG_PX : Math.hypot(now[0] - before[0], now[1] - before[1]);
    if (!other) return this.#pan(now[0] - before[0], now[1] - before[1]);
    const apart = (point) => Math.hypot(point[0] - other[0], point[1] - other[1]) || 1;
    this.zoom(apart(now) / apart(before), this.#toUnits(...other));
  }

  #listen() {
    const canvas = this.stage.querySelector("#marks");
    canvas.onpointerdown = (event) => {
      if (!this.#pointers.size) this.#moved = 0;
      this.#pointers.set(event.pointerId, this.#at(event));
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => (this.#pointers.has(event.pointerId) ? this.#drag(event) : this.on.pointed(this.#under(event)));
    canvas.onpointerup = (event) => {
      const place = this.#pointers.delete(event.pointerId) && this.#moved < DRAG_PX ? this.#under(event) : null;
      if (place !== null) this.on.chosen(place);
    };
    canvas.onpointercancel = (event) => this.#pointers.delete(event.pointerId);
    canvas.onpointerleave = () => this.on.pointed(null);
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), this.#toUnits(...this.#at(event)));
    }, { passive: false });
    this.stage.onkeydown = (event) => {
      const chosen = this.#marks.find((mark) => mark.kind === "chosen");
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.key === "+" || event.key === "-") this.zoom(event.key === "+" ? 2 : 0.5);
      if (!ARROWS[event.key] || !chosen) return;
      event.preventDefault();
      this.on.chosen(this.nearest(chosen.x, chosen.y, ARROWS[event.key]) ?? this.nearest(chosen.x, chosen.y));
    };
    this.stage.querySelector("#zoom-in").onclick = () => this.zoom(2);
    this.stage.querySelector("#zoom-out").onclick = () => this.zoom(0.5);
    this.stage.querySelector("#zoom-all").onclick = () => (this.#view.zoom > 1 ? this.showAll() : this.showArea());
  }
}
