// The server draws every panel; this only fetches the ones that changed, and sends the buttons' commands.
"use strict";

const POLL_MS = 3000;
const EAGER_POLL_MS = 500; // while a command takes effect
const EAGER_FOR_MS = 4000;
const REFUSAL_MS = 10000;
const ARMING_MS = 1000;

const page = document.body.dataset;
const notice = document.getElementById("notice");
const shown = new Map();
let newest = 0;
let timer;
let eagerUntil = 0;
let refusal = { text: "", until: 0 };
let pressed = null;

function tell(silence) {
  const text = [performance.now() < refusal.until && refusal.text, silence].filter(Boolean).join(" ");
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !text;
  document.body.classList.toggle("stale", Boolean(silence));
}

// A second press, meant for Pause, must not land on the Resume that has taken its place.
function arm(button) {
  button.setAttribute("aria-disabled", "true");
  setTimeout(() => button.removeAttribute("aria-disabled"), ARMING_MS);
}

function draw(panel, html) {
  // A button that is replaced between press and release loses its click.
  if (shown.get(panel.id) === html || (pressed && panel.contains(pressed))) return;
  const focused = panel.contains(document.activeElement) && document.activeElement.id;
  const steered = panel.querySelector("#steer")?.dataset.post;
  panel.innerHTML = html;
  shown.set(panel.id, html);
  const steer = panel.querySelector("#steer:not([data-question])");
  if (steer && steered && steer.dataset.post !== steered) arm(steer);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++newest;
  if (document.hidden) return;
  try {
    const query = new URLSearchParams({ run: page.run, drawn: page.drawn });
    const reply = await fetch(`/api/panels?${query}`, { signal: AbortSignal.timeout(15000) });
    if (turn !== newest) return;
    // The sign-in form waits until a refused command has been read about.
    if (reply.status === 401 && performance.now() > refusal.until) return location.reload();
    if (!reply.ok) throw new Error(reply.statusText);
    const update = await reply.json();
    if (turn !== newest) return;
    if (update.layout !== page.layout) return location.reload();
    if (!pressed) page.drawn = update.drawn;
    document.title = `${update.title} · csirig`;
    for (const [id, html] of Object.entries(update.panels)) draw(document.getElementById(id), html);
    tell("");
  } catch {
    if (turn !== newest) return;
    tell("No news from csirig serve. What you see may be out of date.");
  }
  timer = setTimeout(refresh, performance.now() < eagerUntil ? EAGER_POLL_MS : POLL_MS);
}

async function send(button) {
  const name = button.getAttribute("aria-label") ?? button.textContent;
  let text = "";
  try {
    const reply = await fetch(button.dataset.post, { method: "POST", headers: { "X-Csirig": "1" } });
    if (!reply.ok) text = `“${name}” was refused. ${await reply.text()}`;
  } catch {
    text = `“${name}” did not reach csirig serve.`;
  }
  refusal = { text, until: text ? performance.now() + REFUSAL_MS : 0 };
  eagerUntil = performance.now() + EAGER_FOR_MS;
  tell("");
}

document.addEventListener("click", async ({ target }) => {
  pressed = null;
  const button = target.closest("button[data-post]");
  if (!button || button.hasAttribute("aria-disabled")) return;
  if (button.dataset.question && !confirm(button.dataset.question)) return;
  button.setAttribute("aria-disabled", "true"); // unlike `disabled`, this keeps the keyboard's focus
  await send(button);
  await refresh();
  button.removeAttribute("aria-disabled");
});
document.addEventListener("pointerdown", ({ target }) => (pressed = target.closest("button, a")));
for (const end of ["pointerup", "pointercancel", "contextmenu"]) {
  document.addEventListener(end, () => setTimeout(() => (pressed = null), 100));
}
document.addEventListener("keydown", (key) => {
  if (key.repeat && key.key === "Enter" && key.target.matches("button")) key.preventDefault();
});
document.addEventListener("visibilitychange", refresh);

document.querySelector("nav [aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
refresh();
