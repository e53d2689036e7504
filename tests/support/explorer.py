"""A real `csirig explore`, and what a person does on its page."""

import re
import subprocess
import sys
from contextlib import contextmanager

DESK = {"viewport": {"width": 1440, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 844}, "device_scale_factor": 2, "has_touch": True}
PATIENCE_MS = 180_000


@contextmanager
def csirig_explore(*arguments, **options):
    """Gives the page's address and the process."""
    command = [sys.executable, "-m", "csirig.cli", "explore", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0], server
        finally:
            server.terminate()
            server.communicate(timeout=120)


class Visitor:
    """`troubles` gathers script errors, failed answers, and requests for other addresses."""

    def __init__(self, context, address, page=None):
        self.page, self.troubles = page or context.new_page(), []
        page, note = self.page, self.troubles.append
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: note(str(error)))
        page.on("console", lambda message: message.type == "error" and note(message.text))
        page.on("request", lambda asked: asked.url.startswith((address, "data:")) or note(asked.url))
        page.goto(address, wait_until="commit")

    def wait_for_map(self, *states):
        selector = ", ".join(f"#map[data-state={state}]" for state in states or ["whole"])
        self.page.wait_for_selector(selector, state="attached")

    def wait_for_sample(self):
        self.page.wait_for_selector("#compare-here:enabled", state="attached")
        self.page.wait_for_selector("#angles[aria-busy=false]", state="attached")

    def colour_by(self, layer, *states):
        self.page.click(f"[data-layer={layer}]")
        self.wait_for_map(*states)

    def on_screen(self, room_mm):
        """Where the room's own drawing puts this position."""
        self.page.locator("#stage").scroll_into_view_if_needed()
        return self.page.evaluate(
            """async ([x, y]) => {
                await new Promise(requestAnimationFrame);
                const { origin, units_per_mm } = JSON.parse(document.body.dataset.facts);
                const point = new DOMPoint(origin[0] + x * units_per_mm, origin[1] - y * units_per_mm);
                const found = point.matrixTransform(document.querySelector("#stage > svg").getScreenCTM());
                return [found.x, found.y];
            }""",
            [float(mm) for mm in room_mm[:2]],
        )

    def choose(self, room_mm, tap=False):
        (self.page.touchscreen.tap if tap else self.page.mouse.click)(*self.on_screen(room_mm))
        self.wait_for_sample()

    def colour_at(self, room_mm):
        """Red, green, blue and alpha."""
        return self.page.evaluate(
            """([x, y]) => {
                const canvas = document.getElementById("ground"), box = canvas.getBoundingClientRect();
                const at = [x - box.x, y - box.y].map((px) => px * devicePixelRatio);
                return [...canvas.getContext("2d").getImageData(...at, 1, 1).data];
            }""",
            self.on_screen(room_mm),
        )

    def text(self, selector):
        return self.page.inner_text(selector)
