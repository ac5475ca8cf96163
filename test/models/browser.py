"""Drives a headless Chromium over its DevTools pipe, which needs no Python package."""

import json
import os
import select
import shutil
import subprocess
import tempfile

from harness import skip

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-first-run",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-features=IsolateSandboxedIframes",  # Frames then belong to the one tab.
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
KEY_CODES = {"Enter": 13, "Escape": 27, "End": 35, "Home": 36, "ArrowLeft": 37, "ArrowRight": 39}
TIMEOUT_S = 120
# Found on import, because a file can be skipped only before its tests start.
PROGRAM = shutil.which("chromium") or shutil.which("google-chrome")
if not PROGRAM:
    skip("there is no browser to test the HTML pages in; install chromium")


class Browser:
    """One tab. `problems` collects script errors, console messages, dialogs and requests."""

    def __init__(self):
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        # Chromium refuses to start its sandbox as root, and in many containers it cannot.
        flags = [*FLAGS, "--no-sandbox", f"--user-data-dir={self.profile.name}"]
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", PROGRAM, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.received, self.last_id, self.session = b"", 0, None
        self.problems, self.url, self.is_loaded = [], "", False
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)[
            "sessionId"
        ]
        for domain in ["Page", "Runtime", "Log", "Network"]:
            self.call(f"{domain}.enable")
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=1280,
            height=900,
            deviceScaleFactor=1,
            mobile=False,
        )

    def close(self):
        self.process.terminate()
        self.process.communicate()
        self.profile.cleanup()

    def receive(self):
        while b"\0" not in self.received:
            assert select.select([self.process.stdout], [], [], TIMEOUT_S)[0], "no answer"
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "the browser has quit"
            self.received += more
        text, self.received = self.received.split(b"\0", 1)
        message = json.loads(text)
        event, details = message.get("method"), message.get("params")
        assert event != "Page.javascriptDialogOpening", "a script in a name has run"
        self.is_loaded |= event == "Page.loadEventFired"
        if event in ["Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"] or (
            event == "Network.requestWillBeSent" and details["request"]["url"] != self.url
        ):
            self.problems.append(details)
        return message

    def call(self, method, **params):
        self.last_id += 1
        request = {"id": self.last_id, "method": method, "params": params}
        if self.session:
            request["sessionId"] = self.session
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != self.last_id:
            pass
        assert "error" not in message, message
        return message["result"]

    def open(self, path):
        self.url, self.is_loaded = path.as_uri(), False
        self.call("Page.navigate", url=self.url)
        while not self.is_loaded:
            self.receive()
        self.settle()

    def evaluate(self, code):
        answer = self.call(
            "Runtime.evaluate", expression=code, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def settle(self):
        """Waits until the charts are drawn."""
        self.evaluate("new Promise(r => requestAnimationFrame(() => requestAnimationFrame(r)))")

    def each(self, selector, expression="e.textContent"):
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{nodes}.map(e => {expression})")

    def press(self, selector, key):
        """Gives the element the focus, and presses a key as a user would."""
        self.evaluate(f"document.querySelector({json.dumps(selector)}).focus()")
        text = "\r" if key == "Enter" else key if len(key) == 1 else ""
        for kind in ["keyDown", "keyUp"]:
            code = KEY_CODES.get(key, 0)
            self.call(
                "Input.dispatchKeyEvent", type=kind, key=key, text=text, windowsVirtualKeyCode=code
            )
        self.settle()

    def type(self, selector, text):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).select()")
        self.call("Input.insertText", text=text)
