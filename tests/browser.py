"""Runs a script on pages in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

BROWSER = next(filter(None, map(shutil.which, ("google-chrome", "chromium", "chromium-browser"))), None)
_RUN = """
addEventListener("load", async () => {
  const found = [];
  for (const frame of document.querySelectorAll("iframe")) found.push(await probe(frame));
  document.body.textContent = "FOUND" + JSON.stringify(found) + "END";
});
"""


def probed(folder, pages, script):
    """What the `script`'s `async function probe(frame)` returns for each of `pages`: a text and a width.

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
        *("--virtual-time-budget=20000", "--dump-dom", (folder / "frames.html").as_uri()),
    ]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180)
    found = re.search(r"<body>FOUND(.*)END", done.stdout, re.DOTALL)
    assert found, done.stderr[-2000:]
    return json.loads(html.unescape(found[1]))
