"""Classifies image files through TensorFlow Serving's REST API. Needs only Python.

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


def classify(address: str, model_name: str, image: bytes) -> tuple[str, float]:
    """The best class and its probability. More `instances` in one request make a batch."""
    url = f"http://{address}/v1/models/{urllib.parse.quote(model_name, safe='')}:predict"
    body = json.dumps({"instances": [{"b64": base64.b64encode(image).decode()}]}).encode()
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=60) as reply:
        (answer,) = json.load(reply)["predictions"]
    return answer["class_name"], answer["probabilities"][answer["class_id"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--model_name", required=True)
    parser.add_argument("--address", default="localhost:8501", help="host:port")
    flags = parser.parse_args()
    failures = []
    for path in flags.images:  # One request each, since a bad image fails its whole batch.
        try:
            name, probability = classify(flags.address, flags.model_name, path.read_bytes())
            print(json.dumps({"file": str(path), "class_name": name, "probability": probability}))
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
