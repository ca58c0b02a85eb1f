"""Drives a real browser, with real keys and clicks, on pages opened by `file:` or from 127.0.0.1.

    with Browser(tmp_path) as browser:
        tab = browser.open(path, width=360)
        tab.click("#save")
        name, text = tab.downloaded()

It speaks the DevTools protocol through a pipe, so it needs no driver and opens no port.
"""

import base64
import itertools
import json
import os
import select
import shutil
import subprocess

import pytest

BROWSER = next(filter(None, map(shutil.which, ("google-chrome", "chromium", "chromium-browser"))), None)
_PATIENCE = 120
_KEY_CODES = {"Backspace": 8, "Tab": 9, "Enter": 13, "Escape": 27, "End": 35}
_KEY_CODES |= {"ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40}


class Browser:
    """One profile in `folder`. Its tabs share their storage."""

    def __init__(self, folder):
        if BROWSER is None:
            pytest.skip("needs chromium or google-chrome on PATH")
        self.downloads = folder / "downloads"
        command = [
            BROWSER,
            *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--remote-debugging-pipe"),
            *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
            *("--disable-smooth-scrolling", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
            f"--user-data-dir={folder / 'profile'}",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
        ]
        # The browser reads from descriptor 3 and writes to 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self._numbers, self._unread, self._messages, self.errors = itertools.count(), b"", [], []

    def __enter__(self):
        saving = {"behavior": "allowAndName", "downloadPath": str(self.downloads), "eventsEnabled": True}
        self.call("Browser.setDownloadBehavior", **saving)
        return self

    def __exit__(self, *failure):
        try:
            self._process.communicate(timeout=_PATIENCE)  # It ends when its pipe closes.
        finally:
            self._process.kill()
        assert not self.errors

    def open(self, path, width=1280, height=800):
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        tab = Tab(self, self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"])
        tab.call("Page.enable")
        tab.call("Runtime.enable")
        tab.call("Emulation.setFocusEmulationEnabled", enabled=True)
        tab.resize(width, height)
        tab.visit(path)
        return tab

    def call(self, method, session=None, **parameters):
        number = self._send(method, session, **parameters)
        answer = self._wait(lambda message: message.get("id") == number)
        assert "result" in answer, (method, answer)
        return answer["result"]

    def event(self, method, **wanted):
        """Waits for an event whose parameters include those `wanted`, and returns them all."""
        return self._wait(lambda m: m.get("method") == method and wanted.items() <= m["params"].items())[
            "params"
        ]

    def _send(self, method, session, **parameters):
        message = {"id": next(self._numbers), "method": method, "params": parameters}
        self._process.stdin.write(json.dumps(message | ({"sessionId": session} if session else {})).encode())
        self._process.stdin.write(b"\0")
        return message["id"]

    def _wait(self, is_wanted):
        while not (found := next(filter(is_wanted, self._messages), None)):
            assert select.select([self._process.stdout], [], [], _PATIENCE)[0], "The browser is silent."
            chunk = self._process.stdout.read(1 << 16)
            assert chunk, "The browser has ended."
            *whole, self._unread = (self._unread + chunk).split(b"\0")
            for message in map(json.loads, whole):
                self._messages.append(message)
                if message.get("method") == "Runtime.exceptionThrown":
                    self.errors.append(message["params"])
                if message.get("method") == "Page.javascriptDialogOpening":  # "Leave this page?"
                    self._send("Page.handleJavaScriptDialog", message["sessionId"], accept=True)
        self._messages.remove(found)
        return found


class Tab:
    def __init__(self, browser, session):
        self._browser, self._session = browser, session

    def call(self, method, **parameters):
        return self._browser.call(method, self._session, **parameters)

    def visit(self, path):
        self._path = path
        self.call("Page.setLifecycleEventsEnabled", enabled=True)
        url = path if isinstance(path, str) else path.resolve().as_uri()
        loader = self.call("Page.navigate", url=url)["loaderId"]
        self._browser.event("Page.lifecycleEvent", name="load", loaderId=loader)

    def reload(self):
        """Opens the page anew, so that the browser restores no field by itself."""
        self.visit(self._path)

    def resize(self, width, height=800):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def js(self, expression):
        """The value of a JavaScript expression. A promise is awaited."""
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        """The text of each element that matches and is displayed."""
        return self.js(
            f"[...document.querySelectorAll({json.dumps(selector)})]"
            ".filter((one) => one.checkVisibility()).map((one) => one.innerText.trim())"
        )

    def overflow(self):
        """How many pixels the page is wider than its window."""
        return self.js("document.documentElement.scrollWidth - document.documentElement.clientWidth")

    def press(self, *keys, times=1):
        """Presses each key, named as in `KeyboardEvent.key`, and holds it until it has come `times` times."""
        self.call("Page.bringToFront")
        for key in keys:
            event = {"key": key, "windowsVirtualKeyCode": _KEY_CODES.get(key) or ord(key.upper())}
            text = "\r" if key == "Enter" else key if len(key) == 1 else ""
            for time in range(times):
                self.call("Input.dispatchKeyEvent", type="keyDown", text=text, autoRepeat=time > 0, **event)
            self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def type(self, text):
        self.call("Input.insertText", text=text)

    def click(self, selector, index=0):
        """Scrolls to an element and clicks its middle, so that whatever covers it gets the click."""
        self.call("Page.bringToFront")
        box = self.js(
            f"{{ const one = document.querySelectorAll({json.dumps(selector)})[{index}];"
            "one.scrollIntoView({ block: 'nearest' }); one.getBoundingClientRect().toJSON() }"
        )
        assert box["width"], f"{selector} is not displayed"
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def downloaded(self):
        """Waits for the next download, and returns its name and its text."""
        begun = self._browser.event("Browser.downloadWillBegin")
        self._browser.event("Browser.downloadProgress", guid=begun["guid"], state="completed")
        return begun["suggestedFilename"], (self._browser.downloads / begun["guid"]).read_bytes().decode()

    def screenshot(self, path):
        self.call("Page.bringToFront")
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
