// Axes, lines and pictures on a canvas.
import { css, themed } from "./colours.js";

export const number = (value, decimals = 1) => (Number(Number(value).toFixed(decimals)) + 0).toFixed(decimals).replace("-", "\u2212");
const short = (value) => String(+value.toPrecision(6)).replace("-", "\u2212");

// To 1, 2 or 5 times a power of ten.
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].find((factor) => factor * power >= value) * power;
}

function ticks(low, high, most, steps = []) {
  const least = Math.abs(high - low) / Math.max(1, most);
  const step = steps.find((one) => one >= least) ?? roundUp(least);
  const first = Math.ceil(Math.min(low, high) / step - 1e-6);
  return Array.from({ length: Math.floor(Math.max(low, high) / step + 1e-6) - first + 1 }, (_, n) => (first + n) * step + 0);
}

// Clears the canvas, and gives a pen that draws in CSS pixels.
export function fresh(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: `11.5px ${getComputedStyle(canvas).fontFamily}`, lineJoin: "round", textBaseline: "middle" });
  return { pen, width, height };
}

export function text(pen, words, x, y, textAlign, fillStyle = themed("soft")) {
  Object.assign(pen, { textAlign, fillStyle }).fillText(words, x, y);
}

export function stroke(pen, points, strokeStyle, lineWidth = 1, dashes = []) {
  Object.assign(pen, { strokeStyle, lineWidth }).setLineDash(dashes);
  pen.beginPath();
  let drawing = false;
  for (const [x, y] of points) {
    if (drawing) pen.lineTo(x, y);
    else pen.moveTo(x, y);
    drawing = !Number.isNaN(y);
  }
  pen.stroke();
  pen.setLineDash([]);
}

export function disc(pen, x, y, radius, fillStyle) {
  pen.fillStyle = fillStyle;
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
}

function picture(pixels, width) {
  const canvas = Object.assign(document.createElement("canvas"), { width, height: pixels.length / width });
  canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels.buffer), width), 0, 0);
  return canvas;
}

// An axis is { low, high, unit }, and may name the `steps` that its ticks prefer. The last tick bears the unit.
export class Plot {
  constructor(canvas, across, up, scale = null, scaleUnit = "") {
    const { pen, width, height } = fresh(canvas);
    const [left, top, right, bottom] = [38, up.unit ? 24 : 6, width - (scale ? 56 : 10), height - 20];
    Object.assign(this, { pen, across, up, left, top, right, bottom });
    for (const tick of ticks(up.low, up.high, (bottom - top) / 24, up.steps)) {
      stroke(pen, [[left, this.y(tick)], [right, this.y(tick)]], themed("line"));
      text(pen, short(tick), left - 7, this.y(tick), "right");
    }
    text(pen, up.unit, Math.max(0, left - 7 - pen.measureText(up.unit).width), 6, "left");
    for (const [n, tick] of ticks(across.low, across.high, (right - left) / 52, across.steps).reverse().entries()) {
      const words = short(tick) + (n ? "" : across.unit);
      text(pen, words, Math.min(this.x(tick), width - pen.measureText(words).width / 2), bottom + 12, "center");
    }
    if (scale) this.#bar(scale, scaleUnit);
  }

  x = (value) => this.left + ((value - this.across.low) / (this.across.high - this.across.low)) * (this.right - this.left);
  y = (value) => this.bottom - (((value ?? NaN) - this.up.low) / (this.up.high - this.up.low)) * (this.bottom - this.top);

  #bar(scale, unit) {
    const { pen, top, bottom, right } = this;
    pen.drawImage(picture(scale.colours.toReversed(), 1), right + 9, top, 8, bottom - top);
    for (const tick of ticks(scale.low, scale.high, (bottom - top) / 26, unit === "deg" ? [90, 180] : [])) {
      text(pen, short(tick), right + 22, bottom - ((tick - scale.low) / (scale.high - scale.low)) * (bottom - top), "left");
    }
    text(pen, unit, right + 22, 6, "left");
  }

  #points(xs, ys) {
    return Array.from(xs, (x, n) => [this.x(x), Math.max(this.top, Math.min(this.bottom, this.y(ys[n])))]);
  }

  line(xs, ys, colour, width = 1.7) {
    stroke(this.pen, this.#points(xs, ys), colour, width);
  }

  dots(xs, ys, colour, radius = 2) {
    for (const [x, y] of this.#points(xs, ys)) disc(this.pen, x, y, radius, colour);
  }

  area(xs, ys, colour) {
    const { pen, bottom } = this;
    pen.beginPath();
    pen.moveTo(this.x(xs[0]), bottom);
    for (const [x, y] of this.#points(xs, ys)) pen.lineTo(x, Number.isNaN(y) ? bottom : y);
    pen.lineTo(this.x(xs.at(-1)), bottom);
    Object.assign(pen, { fillStyle: colour, globalAlpha: 0.14 }).fill();
    pen.globalAlpha = 1;
    this.line(xs, ys, colour);
  }

  upright(x, colour, width = 1, dashes = []) {
    stroke(this.pen, [[this.x(x), this.top], [this.x(x), this.bottom]], colour, width, dashes);
  }

  // Fills the plot. The first row is at the low end of the upright axis.
  picture(rows, scale, smooth) {
    const pixels = Uint32Array.from(rows.toReversed().flat(), (value) => scale.colour(value));
    Object.assign(this.pen, { imageSmoothingEnabled: smooth, imageSmoothingQuality: "high" });
    this.pen.drawImage(picture(pixels, rows[0].length), this.left, this.top, this.right - this.left, this.bottom - this.top);
  }
}

// The map's scale, with a pointer at `value`.
export function colourBar(canvas, scale, unit, value) {
  const { pen, width } = fresh(canvas);
  if (!scale) return;
  const x = (at) => Math.max(0, Math.min(1, (at - scale.low) / (scale.high - scale.low))) * width;
  const shades = pen.createLinearGradient(0, 0, width, 0);
  for (let shade = 0; shade < 256; shade += 15) shades.addColorStop(shade / 255, css(scale.colours[shade]));
  pen.fillStyle = shades;
  pen.roundRect(0, 4, width, 10, 5);
  pen.fill();
  for (const [n, tick] of ticks(scale.low, scale.high, width / 64).reverse().entries()) {
    const words = `${short(tick)} ${n ? "" : unit}`.trim();
    const half = pen.measureText(words).width / 2;
    text(pen, words, Math.max(half, Math.min(x(tick), width - half)), 25, "center");
  }
  if (!Number.isFinite(value)) return;
  const at = Math.max(2, Math.min(x(value), width - 2));
  stroke(pen, [[at, 0], [at, 18]], themed("card"), 5);
  stroke(pen, [[at, 0], [at, 18]], themed("ink"), 2);
}
