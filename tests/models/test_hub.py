"""Downloads, from a local server that answers as Hugging Face does."""

import collections
import http.server
import json
import os
import socket
import subprocess
import sys
import threading

import pytest

from kerastrain.models.hub import PINNED

CONFIG = {"architecture": "resnet18", "input_size": [3, 160, 160], "mean": [0.5], "std": [0.5]}
PINNED_NAME = "timm/resnet18.a1_in1k"
PASSING = ("timm/hiccup", "timm/late_hiccup", "timm/limited")
COMMITS = {"main": "a" * 40, "v2": "b" * 40}


class Hub(http.server.BaseHTTPRequestHandler):
    """A model's weights are the commit that they come from. Some names meet a fault at first, or always."""

    def do_HEAD(self):
        name, _, rest = self.path[1:].partition("/resolve/")
        revision, _, file = rest.partition("/")
        commit = COMMITS.get(revision, revision)
        self.server.requests[name] += 1
        count, headers = self.server.requests[name], {}
        status = {
            "timm/tiny": 200,
            PINNED_NAME: 200,
            "timm/gated": 401,
            "timm/down": 503,
            "timm/hiccup": 502 if count == 1 else 200,
            "timm/late_hiccup": 502 if count == 4 else 200,
            "timm/limited": 429 if float(self.server.clock.read_text()) < 240 else 200,
            "timm/barred": 429,
            "timm/cut": 0 if file == "model.safetensors" else 200,
        }.get(name, 404)
        if not status:
            return self.connection.shutdown(socket.SHUT_RDWR)
        if status == 429:
            headers = {
                "RateLimit": '"resolvers";r=0;t=240',
                "RateLimit-Policy": '"fixed window";"resolvers";q=3000;w=300',
            }
        self.body = (json.dumps(CONFIG) if file == "config.json" else commit).encode() * (status == 200)
        self.send_response(status)
        headers |= {"ETag": f'"{commit[:4]}{len(self.body)}"', "X-Repo-Commit": commit}
        for header, value in {**headers, "Content-Length": len(self.body)}.items():
            self.send_header(header, str(value))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, *args):
        pass


# Sleeping only moves a clock, which the server reads.
DESCRIBE = """
import pathlib, sys, time
from kerastrain.models.hub import WeightsUnavailable
from kerastrain.models.pretrained import describe_pretrained
clock = pathlib.Path(sys.argv[1])
time.sleep = lambda seconds: clock.write_text(str(float(clock.read_text()) + seconds))
for name in sys.argv[2:]:
    clock.write_text("0")
    try:
        print(describe_pretrained(name).path.read_text())
    except WeightsUnavailable as error:
        print(type(error).__name__, error)
assert "tensorflow" not in sys.modules
"""


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """What each name gives while the server is up, and then when it is gone."""
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith("HF_") and "PROXY" not in k.upper()
    }
    environment["HF_HOME"] = str(tmp_path_factory.mktemp("hub"))
    clock = tmp_path_factory.mktemp("time") / "seconds"

    def describe(*names):
        command = [sys.executable, "-c", DESCRIBE, clock, *names]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        return dict(zip(names, result.stdout.splitlines(), strict=True))

    found = ("timm/tiny", "timm/tiny@v2", PINNED_NAME, f"{PINNED_NAME}@main", *PASSING)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.clock = collections.Counter(), clock
        environment["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            online = describe(*found, "timm/tinny", "timm/gated", "timm/down", "timm/barred", "timm/cut")
        finally:
            server.shutdown()
    return online, describe(*found, "timm/other")


@pytest.mark.parametrize(
    ("name", "commit"),
    [
        ("timm/tiny", COMMITS["main"]),
        ("timm/tiny@v2", COMMITS["v2"]),
        (PINNED_NAME, PINNED[PINNED_NAME].revision),
        (f"{PINNED_NAME}@main", COMMITS["main"]),
        *((name, COMMITS["main"]) for name in PASSING),
    ],
)
def test_the_right_revision_is_downloaded_and_kept_for_offline_use(answers, name, commit):
    online, offline = answers
    assert online[name] == offline[name] == commit


@pytest.mark.parametrize(
    ("name", "kind", "advice"),
    [
        ("timm/tinny", "WeightsUnavailable", "Check the name"),
        ("timm/gated", "WeightsUnavailable", "set HF_TOKEN"),
        ("timm/other", "WeightsUnavailable", "Check the network"),
        ("timm/down", "HubBusy", "busy (HTTP 503)"),
        ("timm/barred", "HubBusy", "busy (HTTP 429)"),
        ("timm/cut", "HubBusy", "Repeat the command"),
    ],
)
def test_a_failure_says_whether_it_will_pass_and_names_the_way_out(answers, name, kind, advice):
    answer = (answers[0] | answers[1])[name]
    assert answer.startswith(kind) and advice in answer and "--pretrained=none" in answer
