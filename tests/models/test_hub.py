"""Downloads, from a local server that answers as Hugging Face does."""

import collections
import http.server
import json
import os
import subprocess
import sys
import threading

import pytest

from kerastrain.models.hub import PINNED

CONFIG = {"architecture": "resnet18", "input_size": [3, 160, 160], "mean": [0.5], "std": [0.5]}
PINNED_NAME = "timm/resnet18.a1_in1k"
COMMITS = {"main": "a" * 40, "v2": "b" * 40}


class Hub(http.server.BaseHTTPRequestHandler):
    """A model's weights are the commit that they come from. `timm/busy` refuses its first two requests."""

    def do_HEAD(self):
        name, _, rest = self.path[1:].partition("/resolve/")
        revision, _, file = rest.partition("/")
        commit = COMMITS.get(revision, revision)
        self.server.requests[name] += 1
        status = {"timm/tiny": 200, PINNED_NAME: 200, "timm/gated": 401, "timm/down": 503}.get(name, 404)
        if name == "timm/busy":
            status = 429 if self.server.requests[name] <= 2 else 200
        self.body = (json.dumps(CONFIG) if file == "config.json" else commit).encode() * (status == 200)
        self.send_response(status)
        headers = {"ETag": f'"{commit[:4]}{len(self.body)}"', "X-Repo-Commit": commit, "Retry-After": 0}
        for header, value in {**headers, "Content-Length": len(self.body)}.items():
            self.send_header(header, str(value))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, *args):
        pass


DESCRIBE = """
import sys
from kerastrain.models.pretrained import WeightsUnavailable, describe_pretrained, is_at_hand
for name in sys.argv[1:]:
    at_hand = is_at_hand(name)
    try:
        print(at_hand, describe_pretrained(name).path.read_text())
    except WeightsUnavailable as error:
        print(at_hand, error)
assert "tensorflow" not in sys.modules
"""


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """What each name gives while the server is up, and then when it is gone."""
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith("HF_") and "PROXY" not in k.upper()
    }
    environment["HF_HOME"] = str(tmp_path_factory.mktemp("hub"))

    def describe(*names):
        command = [sys.executable, "-c", DESCRIBE, *names]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        assert "Retrying" not in result.stderr
        return dict(zip(names, result.stdout.splitlines(), strict=True))

    found = ("timm/tiny", "timm/tiny@v2", PINNED_NAME, f"{PINNED_NAME}@main", "timm/busy")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests = collections.Counter()
        environment["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            online = describe(*found, "timm/tinny", "timm/gated", "timm/down")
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
        ("timm/busy", COMMITS["main"]),
    ],
)
def test_the_right_revision_is_downloaded_and_kept_for_offline_use(answers, name, commit):
    online, offline = answers
    assert (online[name], offline[name]) == (f"False {commit}", f"True {commit}")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("timm/tinny", "Check the name"),
        ("timm/gated", "set HF_TOKEN"),
        ("timm/down", "busy (HTTP 503)"),
        ("timm/other", "Check the network"),
    ],
)
def test_a_failure_names_the_way_out(answers, name, advice):
    answer = (answers[0] | answers[1])[name]
    assert answer.startswith("False") and advice in answer and "--pretrained=none" in answer
