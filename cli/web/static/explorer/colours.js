// Colour scales. A palette is 256 pixels, as a canvas stores them.

export const pixel = (hex) => new Uint32Array(new Uint8Array([...channels(hex), 255]).buffer)[0];
export const css = (colour) => `rgb(${new Uint8Array(Uint32Array.of(colour).buffer).slice(0, 3)})`;
export const themed = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
export const series = (number) => themed(`c${number}`) || `hsl(${(number * 137) % 360} 55% ${32 + (number % 2) * 36}%)`;

function channels(hex) {
  return [0, 2, 4].map((at) => parseInt(hex.slice(at, at + 2), 16));
}

function palette(stops) {
  const colours = stops.split(" ").map(channels);
  const bytes = new Uint8ClampedArray(1024).fill(255);
  for (let shade = 0; shade < 256; shade++) {
    const at = (shade / 255.001) * (colours.length - 1);
    const low = Math.floor(at);
    bytes.set(colours[low].map((value, n) => value + (at - low) * (colours[low + 1][n] - value)), 4 * shade);
  }
  return new Uint32Array(bytes.buffer);
}

// Matplotlib's viridis and inferno, and a ring of colours for phases.
export const VIRIDIS = palette("440154 472d7b 3b528b 2c728e 21918c 28ae80 5ec962 addc30 fde725");
export const INFERNO = palette("000004 210c4a 57106e 8a226a bc3754 e45a31 f98e09 f9cb35 fcffa4");
export const RING = palette("e2d9e2 95b5c7 6276ba 592a8f 2f1436 741e4f b25652 cca389 e2d9e2");
export const UNKNOWN = (pixel("8a94a3") & 0x66ffffff) >>> 0;

export class Scale {
  constructor(low, high, colours = VIRIDIS) {
    const widening = high - low > 1e-3 ? 0 : 0.5;
    Object.assign(this, { low: low - widening, high: high + widening, colours });
  }

  colour(value) {
    if (value === null || Number.isNaN(value)) return UNKNOWN;
    return this.colours[Math.max(0, Math.min(255, ((value - this.low) / (this.high - this.low)) * 256)) | 0];
  }
}

export function quantiles(values, ...shares) {
  const stride = Math.ceil(values.length / 20000) | 1;
  const some = new Float32Array(Math.ceil(values.length / stride)).map((_, n) => values[n * stride] ?? NaN);
  const sorted = some.filter(Number.isFinite).sort();
  return shares.map((share) => sorted[Math.round(share * (sorted.length - 1))] ?? 0);
}
