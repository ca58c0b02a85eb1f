"""The printed commands and both example clients: against loopback mocks, and the real server if present."""

import base64
import contextlib
import csv
import dataclasses
import http.server
import itertools
import json
import shlex
import shutil
import socket
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from examples import grpc_client, rest_client
from kerastrain.cli import export as cli
from kerastrain.config.serving import ServingConfig
from kerastrain.inference.provenance import Provenance
from kerastrain.pipeline.preprocess import fit_to_input, normalise
from kerastrain.records.images import decode_pixels
from kerastrain.serving import launch
from kerastrain.tasks import read_task
from kerastrain.workflows.export import publish


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    """Too large for one argument of a command."""
    path = tmp_path_factory.mktemp("client") / "it's a photo.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (700, 600, 3), np.uint8)).save(path)
    return path


@pytest.fixture(scope="module")
def expected(trained, photo):
    pixels = fit_to_input(tf.constant(decode_pixels(photo.read_bytes())), trained.preprocessing)
    scores = tf.nn.softmax(trained.keras_model(normalise(pixels[None], trained.preprocessing))).numpy()[0]
    name = trained.task.decision.served_names[scores.argmax()].decode()
    return {"file": str(photo), "class_name": name, "probability": pytest.approx(scores.max(), abs=1e-4)}


@pytest.fixture(scope="module")
def mocks(export):
    with serving_mocks(export) as addresses:
        yield addresses


@contextlib.contextmanager
def serving_mocks(export):
    """Addresses by client. Each speaks Serving's predict protocol and runs the export."""
    model = tf.saved_model.load(str(export.path))
    signature = model.signatures["serving_default"]

    class Rest(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            instances = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["instances"]
            if urllib.parse.unquote(self.path) != f"/v1/models/{export.name}:predict":
                return self.reply(404, error="Servable not found")
            files = [base64.b64decode(instance["b64"], validate=True) for instance in instances]
            try:
                outputs = {key: x.numpy().tolist() for key, x in signature(tf.constant(files)).items()}
            except tf.errors.InvalidArgumentError as error:
                return self.reply(400, error=error.message)
            rows = [{key: x[i] for key, x in outputs.items()} for i in range(len(files))]
            self.reply(200, predictions=rows if len(outputs) > 1 else next(iter(outputs.values())))

        def reply(self, status, **body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body, default=bytes.decode).encode())

        def log_message(self, *arguments):
            pass

    class Rpc(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            if request.model_spec.name != export.name:
                context.abort(grpc.StatusCode.NOT_FOUND, "Servable not found")
            try:
                outputs = signature(
                    **{key: tf.constant(tf.make_ndarray(x)) for key, x in request.inputs.items()}
                )
            except tf.errors.InvalidArgumentError as error:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, error.message[-2000:])
            return predict_pb2.PredictResponse(
                outputs={key: tf.make_tensor_proto(x) for key, x in outputs.items()}
            )

    rpc = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Rpc(), rpc)
    rpc_port = rpc.add_insecure_port("127.0.0.1:0")
    rpc.start()
    with http.server.HTTPServer(("127.0.0.1", 0), Rest) as rest:
        threading.Thread(target=rest.serve_forever, daemon=True).start()
        yield {rest_client: f"127.0.0.1:{rest.server_port}", grpc_client: f"127.0.0.1:{rpc_port}"}
        rest.shutdown()
    rpc.stop(None).wait()


@pytest.fixture
def ask(monkeypatch, capsys):
    def ask(client, address, name, *paths):
        monkeypatch.setattr(
            "sys.argv", ["client", f"--address={address}", f"--model_name={name}", *map(str, paths)]
        )
        status = client.main()
        out, errors = capsys.readouterr()
        return status, [json.loads(line) for line in out.splitlines()], errors

    return ask


def curl(name, photo, address):
    line = launch.curl_command(name, photo, address)
    (answer,) = json.loads(subprocess.run(["sh", "-c", line], capture_output=True, check=True).stdout)[
        "predictions"
    ]
    return {
        "file": str(photo),
        "class_name": answer["class_name"],
        "probability": max(answer["probabilities"]),
    }


@pytest.mark.parametrize("client", [rest_client, grpc_client], ids=["rest", "grpc"])
class TestAgainstAMock:
    def test_a_good_file(self, client, ask, mocks, export, photo, expected):
        assert ask(client, mocks[client], export.name, photo) == (0, [expected], "")

    def test_bad_files_spoil_no_other(self, client, ask, mocks, export, photo, expected):
        status, answers, errors = ask(client, mocks[client], export.name, __file__, "missing.jpg", photo)
        assert (status, answers) == (1, [expected])
        assert "not an image" in errors
        assert "missing.jpg" in errors

    def test_an_unknown_model(self, client, ask, mocks, photo):
        assert "not found" in ask(client, mocks[client], "other", photo)[2]

    def test_no_server(self, client, ask, photo):
        with socket.socket() as closed:  # Bound but not listening, so that nobody else has the port.
            closed.bind(("127.0.0.1", 0))
            assert "No server answers" in ask(client, f"127.0.0.1:{closed.getsockname()[1]}", "m", photo)[2]


@pytest.mark.parametrize(
    "stored",
    [
        {"name": "multi_label", "thresholds": [1e-7, 1 - 1e-7, 1e-7]},
        {"name": "regression", "means": [10, 20, 30], "deviations": [2, 2, 2]},
    ],
    ids=["tags", "numbers"],
)
def test_both_clients_give_tags_and_numbers(stored, trained, ask, photo, tmp_path):
    model = dataclasses.replace(trained, task=read_task(("sea", "sky", "sand"), stored))
    export = publish(model, ServingConfig(), tmp_path / "export")
    values = model.predict(photo).get("value")
    wanted = {"tags": ["sea", "sand"]} if values is None else {"value": pytest.approx(values[0], abs=1e-3)}
    with serving_mocks(export) as addresses:
        for client, address in addresses.items():
            labels = f"--labels={export.path / 'assets.extra/labels.txt'}"
            assert ask(client, address, export.name, labels, photo) == (
                0,
                [{"file": str(photo), **wanted}],
                "",
            )


@pytest.mark.parametrize("client", [rest_client, grpc_client], ids=["rest", "grpc"])
def test_the_clients_keep_intervals_and_verdicts_and_number_unnamed_tags(client):
    numbers = {"value": [2.0], "low": [1.5], "high": [2.5], "familiarity": 0.01, "accepted": False}
    assert client.in_brief(numbers, []) == numbers
    assert client.in_brief({"probabilities": [0.1, 0.9], "selected": [False, True]}, []) == {"tags": [1]}


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_the_curl_line_against_a_mock(mocks, export, photo, expected):
    assert curl(export.name, photo, mocks[rest_client]) == expected


def test_printed_commands_survive_a_shell(export, capsys, monkeypatch):
    cli.show(export)
    assert "docker" not in capsys.readouterr().out  # This is all that `train` prints of it.
    monkeypatch.setattr(cli.api, "export", lambda: export)
    cli.run({})
    docker, server, request = (line for line in capsys.readouterr().out.splitlines() if line.startswith("  "))

    def words(line):
        return subprocess.check_output(["sh", "-c", f"printf '%s\\n' {line}"], encoding="utf-8").splitlines()

    base = export.path.parent
    assert words(server)[-2:] == [f"--model_name={export.name}", f"--model_base_path={base}"]
    *_, mount, _, name = words(docker)
    assert next(csv.reader([mount])) == ["type=bind", f"source={base}", "target=/models/model", "readonly"]
    assert name == f"--model_name={export.name}"
    body = subprocess.check_output(["sh", "-c", request.partition(" | curl")[0]])
    assert base64.b64decode(json.loads(body, strict=False)["instances"][0]["b64"]).startswith(b"\xff\xd8")


def test_docker_opens_its_ports_to_this_machine_alone(export):
    words = shlex.split(export.docker_command)
    ports = [value for flag, value in itertools.pairwise(words) if flag == "-p"]
    assert ports == ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]


def test_a_plain_name_uses_the_images_own_variable():
    line = launch.docker_command(Path("/data/export"), "flowers", frozen_weights=False)
    assert (
        "source=/data/export,target=/models/flowers,readonly -e MODEL_NAME=flowers tensorflow/serving:2."
        in line
    )


def test_the_workflow_and_the_manual_use_the_server_that_is_printed():
    image = launch.docker_command(Path("/export"), "flowers", frozen_weights=False).split()[-1]
    for page in (".github/workflows/ci.yml", "docs/serving.md"):
        assert image in (Path(__file__).parents[2] / page).read_text(encoding="utf-8")


@pytest.mark.parametrize(("model", "frozen"), [("resnet18", True), ("my_nets:small", False)])
def test_only_a_listed_model_is_served_with_frozen_weights(export, model, frozen):
    described = dataclasses.replace(export, provenance=Provenance(model=model))
    for line in (described.docker_command, described.server_command):
        assert ("TF_ONEDNN_ASSUME_FROZEN_WEIGHTS=1" in shlex.split(line)) == frozen


@contextlib.contextmanager
def real_server(words, name):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        rpc, rest = one.getsockname()[1], two.getsockname()[1]
    words = [word for word in words if "port=" not in word.partition("/")[0]]
    with subprocess.Popen([*words, f"--port={rpc}", f"--rest_api_port={rest}"]) as process:
        try:
            deadline, status = time.monotonic() + 120, b""
            while b"AVAILABLE" not in status:
                assert process.poll() is None and time.monotonic() < deadline, status
                time.sleep(0.2)
                url = f"http://127.0.0.1:{rest}/v1/models/{name}"
                with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5) as reply:
                    status = reply.read()
            yield {rest_client: f"127.0.0.1:{rest}", grpc_client: f"127.0.0.1:{rpc}"}
        finally:
            process.kill()


@pytest.mark.skipif(
    not shutil.which("tensorflow_model_server"), reason="tensorflow_model_server is not on PATH"
)
@pytest.mark.parametrize("use_configs", [False, True], ids=["printed command", "models.config"])
def test_the_real_server(use_configs, ask, export, photo, expected):
    base, name = export.path.parent, "tiny"
    words = shlex.split(launch.server_command(base, name, frozen_weights=True))
    if use_configs:
        name = export.name
        words = [*words[:3], f"--model_config_file={base / 'models.config'}"]
    with real_server(words, urllib.parse.quote(name)) as addresses:
        for client, address in addresses.items():
            status, answers, errors = ask(client, address, name, __file__, photo)
            assert (status, answers) == (1, [expected])
            assert "not an image" in errors
        assert curl(name, photo, addresses[rest_client]) == expected
