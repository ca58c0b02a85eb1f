"""Asks about image files through TensorFlow Serving's gRPC API. Needs `tensorflow-serving-api`.

python examples/grpc_client.py --model_name=flowers photo.jpg
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import grpc
import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub


def ask(service: PredictionServiceStub, model_name: str, image: bytes) -> dict[str, Any]:
    """Returns every answer for one image, by name. More files in `image_bytes` make a batch."""
    request = PredictRequest()
    request.model_spec.name = model_name
    request.inputs["image_bytes"].CopyFrom(tf.make_tensor_proto([image], tf.string))
    outputs = service.Predict(request, timeout=60).outputs
    answer = {key: tf.make_ndarray(value).tolist()[0] for key, value in outputs.items()}
    return {key: value.decode() if isinstance(value, bytes) else value for key, value in answer.items()}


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
    parser.add_argument("--address", default="127.0.0.1:8500", help="host:port")
    parser.add_argument("--labels", type=Path, help="the version's assets.extra/labels.txt, to name tags")
    flags = parser.parse_args()
    names = flags.labels.read_text(encoding="utf-8").splitlines() if flags.labels else []
    failures = []
    with grpc.insecure_channel(flags.address) as channel:
        service = PredictionServiceStub(channel)
        for path in flags.images:  # One request each, since a bad image fails its whole batch.
            try:
                answer = ask(service, flags.model_name, path.read_bytes())
                print(json.dumps({"file": str(path), **in_brief(answer, names)}))
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.UNAVAILABLE:
                    failures.append(f"No server answers at {flags.address}: {error.details()}")
                    break
                failures.append(f"{path}: {error.details()}")
            except OSError as error:
                failures.append(f"{path}: {error}")
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
