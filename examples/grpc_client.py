"""Classifies image files through TensorFlow Serving's gRPC API. Needs `tensorflow-serving-api`.

python examples/grpc_client.py --model_name=flowers photo.jpg
"""

import argparse
import json
import sys
from pathlib import Path

import grpc
import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub


def classify(service: PredictionServiceStub, model_name: str, image: bytes) -> tuple[str, float]:
    """The best class and its probability. More files in `image_bytes` make a batch."""
    request = PredictRequest()
    request.model_spec.name = model_name
    request.inputs["image_bytes"].CopyFrom(tf.make_tensor_proto([image], tf.string))
    outputs = service.Predict(request, timeout=60).outputs
    answer = {key: tf.make_ndarray(value)[0] for key, value in outputs.items()}
    return answer["class_name"].decode(), float(answer["probabilities"][answer["class_id"]])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--model_name", required=True)
    parser.add_argument("--address", default="localhost:8500", help="host:port")
    flags = parser.parse_args()
    failures = []
    with grpc.insecure_channel(flags.address) as channel:
        service = PredictionServiceStub(channel)
        for path in flags.images:  # One request each, since a bad image fails its whole batch.
            try:
                name, probability = classify(service, flags.model_name, path.read_bytes())
                print(json.dumps({"file": str(path), "class_name": name, "probability": probability}))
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
