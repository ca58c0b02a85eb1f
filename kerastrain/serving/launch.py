"""Shell lines that serve an export and ask it a question."""

import csv
import io
import re
import shlex
from importlib import metadata
from pathlib import Path
from urllib.parse import quote

GRPC_PORT, REST_PORT = 8500, 8501
_LOOPBACK = "127.0.0.1"  # The server asks for no password.
# Lets oneDNN lay out each kernel once, not in every request. Wrong for a kernel computed from the input.
FROZEN_WEIGHTS = "TF_ONEDNN_ASSUME_FROZEN_WEIGHTS"
_PLAIN_NAME = re.compile(r"[\w.-]+", re.ASCII)


def container_path(name: str) -> str:
    """Returns where `docker_command` mounts the versions."""
    return f"/models/{name if _PLAIN_NAME.fullmatch(name) else 'model'}"


def docker_command(base: Path, name: str, *, frozen_weights: bool) -> str:
    """Returns the line that serves the versions in `base` to this machine alone."""
    # The image's start script splits MODEL_NAME at spaces, so any other name goes to the server itself.
    plain = _PLAIN_NAME.fullmatch(name)
    mount = io.StringIO()  # Docker reads --mount as a CSV row.
    fields = ["type=bind", f"source={base!s}", f"target={container_path(name)}", "readonly"]
    csv.writer(mount).writerow(fields)
    # A server older than the exporting TensorFlow may not know its ops.
    image = f"tensorflow/serving:{metadata.version('tensorflow-serving-api')}"
    ports = [word for port in (GRPC_PORT, REST_PORT) for word in ("-p", f"{_LOOPBACK}:{port}:{port}")]
    rest = ["-e", f"MODEL_NAME={name}", image] if plain else [image, f"--model_name={name}"]
    tuning = ["-e", f"{FROZEN_WEIGHTS}=1"] if frozen_weights else []
    return shlex.join(["docker", "run", "--rm", *ports, *tuning, "--mount", mount.getvalue().rstrip(), *rest])


def server_command(base: Path, name: str, *, frozen_weights: bool) -> str:
    """Returns the line for a server outside Docker, which has no flag that keeps it off other interfaces."""
    tuning = ["env", f"{FROZEN_WEIGHTS}=1"] if frozen_weights else []
    ports = [f"--port={GRPC_PORT}", f"--rest_api_port={REST_PORT}"]
    return shlex.join(
        [*tuning, "tensorflow_model_server", *ports, f"--model_name={name}", f"--model_base_path={base!s}"]
    )


def curl_command(name: str, image: Path, address: str = f"{_LOOPBACK}:{REST_PORT}") -> str:
    # A photo is too long for an argument of curl, but not of the shell's own printf. -d drops line breaks.
    body = f"""printf '{{"instances": [{{"b64": "%s"}}]}}' "$(base64 < {shlex.quote(str(image))})\""""
    url = f"http://{address}/v1/models/{quote(name, safe='')}:predict"
    return f"{body} | curl -sS -d @- {shlex.quote(url)}"
