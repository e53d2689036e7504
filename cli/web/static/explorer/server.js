// Asking csirig. A refusal carries its reason; a server that is gone shows in the notice.

export class Refusal extends Error {}

const notice = document.getElementById("notice");

export async function ask(address, query = {}, signal = undefined) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  let reply;
  try {
    reply = await fetch(`/api/${address}?${new URLSearchParams(pairs)}`, { signal });
    notice.hidden = true;
  } catch (error) {
    if (signal?.aborted) throw error;
    notice.textContent = "No answer from csirig explore. Start it again, and reload this page.";
    notice.hidden = false;
    throw new Refusal("no answer from csirig explore");
  }
  if (reply.status === 401) location.reload();
  if (!reply.ok) throw new Refusal(await reply.text());
  if (reply.headers.get("content-type").includes("json")) return reply.json();
  return Object.assign(new Float32Array(await reply.arrayBuffer()), { workMs: +reply.headers.get("server-timing")?.split("=")[1] });
}

export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

// One layer's values, fetched in order, a few requests at a time.
export class Values {
  static REQUEST_MS = 200; // of the server's time. Longer requests would run on after the layer is changed
  static AT_ONCE = 2;

  // No request reaches across `first`, so that the places before it arrive soon. `opening` is the first request's size, if
  // the server has that answer ready.
  constructor(query, start, first, stop, opening = 0) {
    const waiting = [[start, first], [first, stop]].filter(([from, to]) => from < to);
    Object.assign(this, { query, start, first, stop, waiting, opening, size: 500, count: 0 });
    this.values = new Float32Array(stop).fill(NaN);
    this.known = new Uint8Array(stop);
  }

  get covered() {
    return !this.known.subarray(this.start, this.first).includes(0);
  }

  get whole() {
    return this.count === this.stop - this.start;
  }

  // Calls `arrived` after each answer. Once `signal` is aborted it asks no more, and can be called again.
  async load(signal, arrived) {
    const work = async (until) => {
      while (this.waiting[0]?.[0] < until && !signal.aborted) {
        const [start, end] = this.waiting.shift();
        const stop = Math.min(start + (start === this.start && this.opening ? this.opening : this.size), end);
        if (stop < end) this.waiting.unshift([stop, end]);
        const found = await ask("values", { ...this.query, start, stop }, signal).catch((error) => {
          this.waiting.unshift([start, stop]);
          throw error;
        });
        this.values.set(found, start);
        const rate = (stop - start) / (found.workMs + 1);
        this.size = Math.round(Math.max(16, Math.min(rate * Values.REQUEST_MS, 6 * this.size, 50000)));
        this.known.fill(1, start, stop);
        this.count += stop - start;
        if (!signal.aborted) arrived();
      }
    };
    // Until all the ground is drawn, the rest would only take the processor from it.
    for (const end of [this.first, this.stop]) {
      await Promise.all(Array.from({ length: Values.AT_ONCE }, () => work(end)));
      await new Promise((drawn) => (document.hidden ? drawn() : requestAnimationFrame(drawn)));
    }
  }
}
