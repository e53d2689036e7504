// The explorer's state: the layer, the chosen place, and the target and nulls.
import { INFERNO, Scale, css, pixel, quantiles } from "./colours.js";
import { colourBar, number } from "./plots.js";
import { Room } from "./room.js";
import { Inspector, element } from "./sample.js";
import { Refusal, Values, ask, sentence } from "./server.js";
import { Timeline } from "./timeline.js";

const KEPT_LAYERS = 12;
const SMALL_AREA = 4; // one that is so many times smaller than the room is zoomed to at the start
const PAINT_MS = 400; // between two drawings of a layer that is still arriving
const EVIDENCE = "8a94a3 c9322b e0703a b95fc0 a8541f d9538c 8d5a3b e0a80a 7d3f98 d4b483 7d8a2e 37aecb 5b4fd0 9d94f7 1779cf 0f9f77".split(" ").map(pixel);
const find = (id) => document.getElementById(id);

const facts = JSON.parse(document.body.dataset.facts);
const columns = await ask("places");
const places = Object.fromEntries(facts.columns.map((name, n) => [name, columns.subarray(n * facts.places, (n + 1) * facts.places)]));

const marked = { focus: [], correlation: [] }; // the samples that each is about: a target, and then any nulls
const kept = new Map();
let layer = find("layers").firstElementChild.dataset.layer;
let [chosen, pointed, current, scale, colours] = [null, null, null, null, null];
let hasOpened = false;
let loading = new AbortController();

const room = new Room(find("stage"), facts, places, { chosen: choose, pointed: (place) => ((pointed = place), readOut()) });
find("map").classList.toggle("one-place", facts.takes.length > 0 && facts.tables.length === 1 && !facts.antennas.length);
const inspector = new Inspector(offerActions);
const timeline = facts.takes.length ? new Timeline(facts, places, { took: () => (followSlot(), showLayer(layer)), moved: followSlot }) : null;
const level = () => facts.levels[find("level").selectedIndex];
const shownPlaces = () => timeline?.slot ?? [level().start, level().stop];

function choose(place) {
  chosen = place;
  inspector.show(place);
  offerActions();
  drawMarks();
  readOut();
}

// The same user stays chosen as time passes.
function followSlot() {
  const [start, stop] = timeline.slot;
  pointed = null;
  room.show(start, stop, colours);
  choose(start + Math.max(0, places.table.subarray(start, stop).indexOf(places.table[chosen])));
  drawTrace();
}

function drawTrace() {
  timeline?.draw(current?.values ?? [], facts.layers[layer].unit, scale);
}

function drawMarks() {
  const at = (place, kind) => ({ x: places.x[place], y: places.y[place], kind });
  const marks = (marked[layer] ?? []).map(({ place }, n) => at(place, n ? "null" : "target"));
  const [first] = shownPlaces();
  if (Number.isFinite(places.walker_x?.[first])) marks.push({ x: places.walker_x[first], y: places.walker_y[first], kind: "walker" });
  room.mark(chosen === null ? marks : [...marks, at(chosen, "chosen")]);
}

function passedClaims(bits) {
  const passed = facts.claims.filter(([bit]) => bits & bit).map(([, name]) => name);
  return passed.length === facts.claims.length ? "All four passed" : passed.join(" + ") || "None shown";
}

function readOut() {
  const place = pointed ?? chosen;
  const [value, { unit }] = [current?.known[place] ? current.values[place] : undefined, facts.layers[layer]];
  const told = Number.isNaN(value) ? "no value" : layer === "evidence" ? passedClaims(value) : `${number(value, unit ? 1 : 3)} ${unit}`;
  const where = place === null ? "" : `${room.millimetres(place).map((mm) => number(mm, 0)).join(", ")} mm`;
  find("readout").replaceChildren(...(value === undefined ? [] : [element("span", "soft", `${where}\u2002`), element("b", "", told)]));
  if (layer !== "evidence") colourBar(find("colour-bar"), scale, unit, value);
}

function scaleOf(values) {
  const [least, low, high, most] = quantiles(values, 0, 0.005, 0.995, 1);
  if (layer === "evidence") return { colour: (bits) => EVIDENCE[bits & 15] };
  if (layer === "correlation") return new Scale(Math.min(timeline ? least : Math.floor(low * 10) / 10, 0.9), 1, INFERNO);
  if (layer === "focus") return new Scale(timeline ? least : Math.max(-40, Math.min(quantiles(values, 0.04)[0], -6)), Math.max(0, high), INFERNO);
  if (layer === "blockage") return new Scale(Math.min(least, -3), Math.max(most, 1));
  return timeline ? new Scale(least, most) : new Scale(layer === "error" ? 0 : low, high);
}

// A place whose value has not come yet takes the colour of an earlier one near it.
function coloured({ start, stop, values, known }, scale) {
  const [found, standIns] = [new Uint32Array(stop), places.stand_in];
  for (let place = start; place < stop; place++) {
    if (known[place]) found[place] = scale.colour(values[place]);
    else if (standIns) found[place] = found[standIns[place]];
  }
  return found;
}

function paint() {
  const { start, stop, values, count, whole } = current;
  scale = scaleOf(values);
  colours = coloured(current, scale);
  room.show(...shownPlaces(), colours);
  Object.assign(find("loading"), { hidden: whole, max: stop - start, value: count });
  if (layer === "evidence") {
    const present = [...new Set(values.filter(Number.isFinite))].sort((a, b) => b - a);
    find("classes").replaceChildren(...present.map((bits) => element("span", "", key(scale.colour(bits)), passedClaims(bits))));
  }
  if (whole && !values.some(Number.isFinite)) note("no sample has a value");
  drawTrace();
  readOut();
  // For tests and benchmarks, once the drawing is on the screen.
  const state = whole ? "whole" : current.covered ? "covered" : "begun";
  const { signal } = loading;
  requestAnimationFrame(() => signal.aborted || (find("map").dataset.state = state));
}

function key(colour) {
  const made = element("i", "key");
  made.style.color = css(colour);
  return made;
}

function note(reason) {
  Object.assign(find("map-note"), { hidden: !reason, textContent: reason && sentence(reason) });
}

// These wait for the map, from which they would take the processor.
function afterFirstMap() {
  if (hasOpened) return;
  hasOpened = true;
  showJudgement();
  if (chosen !== null) return;
  const [x, y] = [places.x, places.y].map((axis) => quantiles(axis.subarray(level().start, level().stop), 0.3)[0]);
  choose(timeline ? timeline.slot[0] : room.nearest(x, y));
  room.showArea(SMALL_AREA);
}

function refuse(reason) {
  loading.abort();
  note(reason);
  [find("map").dataset.state, find("loading").hidden] = ["refused", true];
  afterFirstMap();
}

async function showLayer(name) {
  loading.abort();
  const { signal } = (loading = new AbortController());
  [layer, current, scale, colours] = [name, null, null, null];
  if (marked[name]?.length === 0 && inspector.sample) marked[name].push(inspector.sample);
  const mark = (marked[name] ?? []).map(({ row }) => row);
  for (const button of find("layers").children) button.setAttribute("aria-pressed", button.dataset.layer === name);
  const method = name !== "focus" ? "" : mark.length > 1 ? " Zero forcing." : " Maximum-ratio transmission.";
  find("meaning").textContent = facts.layers[name].meaning + method;
  [find("colour-bar").hidden, find("classes").hidden] = [name === "evidence", name !== "evidence"];
  [find("map").dataset.state, find("loading").hidden] = ["asked", true];
  room.show(...shownPlaces(), null);
  note(null);
  for (const update of [drawMarks, drawTrace, readOut, offerActions]) update();
  if (facts.layers[name].lacking) return refuse(facts.layers[name].lacking);

  const { start, stop } = timeline?.take ?? level();
  const id = [name, start, ...mark].join();
  current = kept.get(id) ?? new Values({ layer: name, mark }, start, Math.min(level().first, stop), stop, kept.size ? 0 : facts.opening);
  kept.delete(id);
  kept.set(id, current);
  if (kept.size > KEPT_LAYERS) kept.delete(kept.keys().next().value);
  let [painted, wasCovered] = [performance.now(), false];
  const arrived = () => {
    const isCovered = current.covered;
    if (isCovered === wasCovered && !current.whole && performance.now() - painted < PAINT_MS) return;
    paint();
    if (isCovered) requestAnimationFrame(afterFirstMap);
    [painted, wasCovered] = [performance.now(), isCovered];
  };
  try {
    if (current.count) arrived();
    await current.load(signal, arrived);
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof Refusal)) throw error;
    refuse(error.message);
  }
}

function offerActions() {
  const { sample } = inspector;
  for (const button of document.querySelectorAll("#focus-here, #null-here, #compare-here")) button.disabled = sample?.place !== chosen;
  if (!find("null-here")) return;
  const index = marked.focus.findIndex(({ row }) => row === sample?.row);
  find("null-here").hidden = layer !== "focus" || index === 0;
  find("null-here").textContent = index > 0 ? "Remove this null" : "Add a null here";
}

function mark(name, samples) {
  marked[name] = samples;
  showLayer(name);
  find("map").scrollIntoView({ block: "nearest", behavior: "smooth" });
}

async function showJudgement() {
  const { title, tone, line } = await ask("judgement").catch((error) => ({ title: "Not judged", tone: "bad", line: error.message }));
  Object.assign(find("standing"), { hidden: false, className: `badge ${tone}`, textContent: title, title: line });
  find("verdict-line").textContent = line;
}

for (const button of find("layers").children) button.onclick = () => showLayer(button.dataset.layer);
// The marks stay, so that a focus can be seen from another height.
find("level").onchange = () => {
  pointed = null;
  showLayer(layer);
  if (chosen === null) return;
  const [x, y] = [places.x[chosen], places.y[chosen]];
  choose(room.nearest(x, y));
  if (places.x[chosen] !== x || places.y[chosen] !== y) room.zoom(1); // which brings it to the middle
};
find("compare-here").onclick = () => mark("correlation", [inspector.sample]);
if (find("focus-here")) {
  find("focus-here").onclick = () => mark("focus", [inspector.sample]);
  find("null-here").onclick = () => {
    const others = marked.focus.filter(({ row }) => row !== inspector.sample.row);
    mark("focus", others.length < marked.focus.length ? others : [...others, inspector.sample]);
  };
}
new ResizeObserver(() => (readOut(), drawTrace())).observe(find("map"));
matchMedia("(prefers-color-scheme: dark)").onchange = () => (room.redraw(), inspector.redraw(), readOut(), drawTrace());

showLayer(layer);
