"""Asks about image files through TensorFlow Serving's REST API. Needs only Python.

python examples/rest_client.py --model_name=flowers photo.jpg
"""

import argparse
import base64
import json
import sys
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any


def ask(address: str, model_name: str, image: bytes) -> dict[str, Any]:
    """Returns every answer for one image, by name. More `instances` in one request make a batch."""
    url = f"http://{address}/v1/models/{urllib.parse.quote(model_name, safe='')}:predict"
    body = json.dumps({"instances": [{"b64": base64.b64encode(image).decode()}]}).encode()
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=60) as reply:
        (answer,) = json.load(reply)["predictions"]
    # The server leaves out the name of a lone output, which only a model of numbers can have.
    return answer if isinstance(answer, dict) else {"value": answer}


def in_brief(answer: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """Keeps the class, the tags or the numbers, and the verdicts. Without `names`, tags go by number."""
    kept = ("value", "low", "high", "anomaly_score", "anomalous", "familiarity", "accepted")
    brief = {key: x for key, x in answer.items() if key in kept}
    if "class_name" in answer:
        brief |= {
            "class_name": answer["class_name"],
            "probability": answer["probabilities"][answer["class_id"]],
        }
    if "selected" in answer:
        brief["tags"] = [names[tag] if names else tag for tag, on in enumerate(answer["selected"]) if on]
    return brief


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--model_name", required=True)
    parser.add_argument("--address", default="127.0.0.1:8501", help="host:port")
    parser.add_argument("--labels", type=Path, help="the version's assets.extra/labels.txt, to name tags")
    flags = parser.parse_args()
    names = flags.labels.read_text(encoding="utf-8").splitlines() if flags.labels else []
    failures = []
    for path in flags.images:  # One request each, since a bad image fails its whole batch.
        try:
            answer = ask(flags.address, flags.model_name, path.read_bytes())
            print(json.dumps({"file": str(path), **in_brief(answer, names)}))
        except urllib.error.HTTPError as error:
            failures.append(f"{path}: {error.read().decode(errors='replace')}")
        except urllib.error.URLError as error:
            failures.append(f"No server answers at {flags.address}: {error.reason}")
            break
        except OSError as error:
            failures.append(f"{path}: {error}")
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
