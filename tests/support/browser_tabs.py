"""One way to use a page in Chromium and in Firefox, with a real pointer and real keys.

Playwright drives only its own build of Firefox, so the system's is spoken to in WebDriver BiDi.
"""

import base64
import itertools
import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from browser import CHROMIUM, chromium
from night_helpers import until

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
SIZES = {"laptop": (1366, 768), "phone": (390, 740)}
PATIENCE_S = 300
FIREFOX_SETTINGS = {
    "network.dns.disabled": True,  # it cannot call home
    "fission.autostart": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "dom.successive_dialog_time_limit": 0,
}


class PageChanged(Exception):
    """While a script or a click was on its way."""


class Tab:
    def __init__(self, size):
        self.width, self.height = SIZES[size]
        self.errors, self.requests, self.questions = [], [], []
        self.agrees = True  # with the next questions

    def wait(self, expression):
        """Gives its first true value."""

        def value():
            with suppress(PageChanged):
                return self.js(f"document.readyState === 'complete' && ({expression})")

        try:
            return until(value, PATIENCE_S)
        except AssertionError:
            shown = self.js("document.body.innerText")
            raise AssertionError(f"never true: {expression}\n{self.errors}\n{shown}") from None

    def listen(self):
        """Questions are heard and answered only while the browser is spoken to."""
        return self.wait("true")

    def text(self, selector):
        return self.wait(f"document.querySelector({json.dumps(selector)})?.innerText")

    def sees(self, selector, words):
        self.wait(f"document.querySelector({json.dumps(selector)})?.innerText.includes({json.dumps(words)})")

    def count(self, selector):
        return self.js(f"document.querySelectorAll({json.dumps(selector)}).length")

    def on_first_screen(self, selector):
        box = self.js(f"document.querySelector({json.dumps(selector)}).getBoundingClientRect().toJSON()")
        inside = box["left"] >= 0 and box["right"] <= self.width
        return inside and box["height"] > 0 and box["bottom"] + self.js("scrollY") <= self.height

    def refresh(self):
        """Now, and not at the next poll."""
        self.js("document.dispatchEvent(new Event('visibilitychange'))")

    def click(self, selector, words=""):
        usable = f"{selector}:not([aria-disabled])"

        def clicked():
            self.sees(usable, words)
            with suppress(PageChanged):
                self._click(usable)
                return True

        until(clicked, PATIENCE_S)


class _ChromiumTab(Tab):
    def __init__(self, page, size):
        super().__init__(size)
        self.page, self.goto, self.type, self._click = page, page.goto, page.keyboard.type, page.click
        self.delete_cookies = page.context.clear_cookies
        page.set_viewport_size({"width": self.width, "height": self.height})
        page.set_default_timeout(1000 * PATIENCE_S)
        page.on("pageerror", self.errors.append)
        page.on("console", self._note_message)
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("dialog", self._answer)

    def _note_message(self, message):
        if not message.text.startswith("Failed to load resource"):  # any refusal, such as a 401
            self.errors.append(message.text)

    def _answer(self, dialog):
        self.questions.append(dialog.message)
        dialog.accept() if self.agrees else dialog.dismiss()

    def js(self, expression):
        from playwright.sync_api import Error

        try:
            return self.page.evaluate(expression)
        except Error as error:
            if "navigat" in error.message:
                raise PageChanged from error
            raise

    def screenshot(self, path, whole=False):
        self.page.screenshot(path=path, full_page=whole)


class _FirefoxTab(Tab):
    def __init__(self, link, size):
        super().__init__(size)
        self._link, link.on_event = link, self._note_event
        self._profile = link.call("browser.createUserContext")["userContext"]
        self._id = link.call("browsingContext.create", type="window", userContext=self._profile)["context"]
        self._call("browsingContext.setViewport", viewport={"width": self.width, "height": self.height})

    def close(self):
        self._link.call("browser.removeUserContext", userContext=self._profile)

    def _call(self, method, **parameters):
        return self._link.call(method, context=self._id, **parameters)

    def _note_event(self, name, event):
        if name == "log.entryAdded":
            self.errors.append(event["text"])
        elif name == "network.beforeRequestSent" and event["context"] == self._id:
            self.requests += [url for url in [event["request"]["url"]] if url.startswith("http")]
        elif name == "browsingContext.userPromptOpened":
            self.questions.append(event["message"])
            self._link.send("browsingContext.handleUserPrompt", context=self._id, accept=self.agrees)

    def _evaluate(self, expression):
        reply = self._link.call(
            "script.evaluate", expression=expression, target={"context": self._id}, awaitPromise=False
        )
        assert reply["type"] == "success", reply
        return reply["result"]

    def js(self, expression):
        return json.loads(self._evaluate(f"JSON.stringify(({expression}) ?? null)")["value"])

    def goto(self, address):
        self._call("browsingContext.navigate", url=address, wait="complete")

    def _click(self, selector):
        found = f"document.querySelector({json.dumps(selector)})"
        element = self._evaluate(f"{found}?.scrollIntoView({{block: 'center'}}), {found}")
        if "sharedId" not in element:
            raise PageChanged
        origin = {"type": "element", "element": {"sharedId": element["sharedId"]}}
        actions = [
            {"type": "pointerMove", "x": 0, "y": 0, "origin": origin},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]
        self._call("input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": actions}])

    def type(self, text):
        keys = text.replace("\n", "\ue007")
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._call("input.performActions", actions=[{"type": "key", "id": "keys", "actions": actions}])

    def delete_cookies(self):
        self._link.call("storage.deleteCookies", partition={"type": "context", "context": self._id})

    def screenshot(self, path, whole=False):
        picture = self._call("browsingContext.captureScreenshot", origin="document" if whole else "viewport")
        Path(path).write_bytes(base64.b64decode(picture["data"]))


class _BidiLink:
    PASSING = ("no such element", "no such node", "no such frame", "move target out of bounds")

    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count(1)
        self.on_event = lambda name, event: None

    def send(self, method, **parameters):
        self._socket.send(
            json.dumps({"id": (sent := next(self._ids)), "method": method, "params": parameters})
        )
        return sent

    def call(self, method, **parameters):
        sent = self.send(method, **parameters)
        while (message := json.loads(self._socket.recv(PATIENCE_S))).get("id") != sent:
            if message["type"] == "event":
                self.on_event(message["method"], message["params"])
        if message.get("error") in self.PASSING or "destroyed" in message.get("message", ""):
            raise PageChanged(message)
        assert message["type"] == "success", message
        return message["result"]


@contextmanager
def _firefox():
    from websockets.sync.client import connect

    with tempfile.TemporaryDirectory() as profile:
        settings = (f"user_pref({json.dumps(k)}, {json.dumps(v)});" for k, v in FIREFOX_SETTINGS.items())
        Path(profile, "user.js").write_text("\n".join(settings))
        firefox = psutil.Popen(
            [FIREFOX, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"],
            env=os.environ | {"HOME": profile},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

        def port():
            with suppress(OSError, ValueError):
                return json.loads(Path(profile, "WebDriverBiDiServer.json").read_text())["ws_port"]

        try:
            address = f"ws://127.0.0.1:{until(port, PATIENCE_S)}/session"
            options = {"max_size": None, "proxy": None, "ping_interval": None, "open_timeout": PATIENCE_S}
            with connect(address, **options) as socket:
                link, wanted = _BidiLink(socket), {"unhandledPromptBehavior": {"default": "ignore"}}
                link.call("session.new", capabilities={"alwaysMatch": wanted})
                events = ["log.entryAdded", "network.beforeRequestSent", "browsingContext.userPromptOpened"]
                link.call("session.subscribe", events=events)
                yield link
        finally:
            processes = [firefox, *firefox.children(recursive=True)]
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(processes, 3)


@contextmanager
def tab_opener(name):
    """Starts "chromium" or "firefox". Gives a context manager for a tab of a size, with no cookies."""
    if not {"chromium": CHROMIUM, "firefox": FIREFOX}[name]:
        pytest.skip(f"needs {name} on the PATH")
    with chromium() if name == "chromium" else _firefox() as browser:

        @contextmanager
        def open_tab(size):
            tab = _ChromiumTab(browser.new_page(), size) if name == "chromium" else _FirefoxTab(browser, size)
            try:
                yield tab
            finally:
                tab.page.close() if name == "chromium" else tab.close()

        yield open_tab
