"""Runs a script on pages in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

BROWSER = next(filter(None, map(shutil.which, ("google-chrome", "chromium", "chromium-browser"))), None)
# The browser prints the page as soon as it has loaded, so nothing here may wait for a promise or a timer.
_RUN = """
function textOf(blob) {
  const request = new XMLHttpRequest();
  request.open("GET", URL.createObjectURL(blob), false);
  request.send();
  return request.responseText;
}
addEventListener("error", (event) => (document.body.textContent = event.message));
addEventListener("load", () => {
  const found = [...document.querySelectorAll("iframe")].map(probe);
  document.body.textContent = "FOUND" + JSON.stringify(found) + "END";
});
"""


def probed(folder, pages, script):
    """What the `script`'s `function probe(frame)` returns for each of `pages`: a text and a width.

    Frames give each page a width of its own, narrower than the browser's window may be.
    """
    if BROWSER is None:
        pytest.skip("needs chromium or google-chrome on PATH")
    frames = "".join(
        f'<iframe width="{width}" height="800" srcdoc="{html.escape(text)}"></iframe>'
        for text, width in pages
    )
    (folder / "frames.html").write_text(
        f'<meta charset="utf-8">{frames}<script>{script}{_RUN}</script>', "utf-8"
    )
    command = [
        BROWSER,
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        f"--user-data-dir={folder / 'profile'}",
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        *("--dump-dom", (folder / "frames.html").as_uri()),
    ]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180)
    found = re.search(r"<body>FOUND(.*)END", done.stdout, re.DOTALL)
    assert found, (done.returncode, done.stdout[-500:], done.stderr[-1000:])
    return json.loads(html.unescape(found[1]))
