"""An S3 server on loopback, which can be told to fail, and a client's view of it apart from ours."""

import logging
import os
import re
import threading
from urllib.parse import parse_qs

import boto3
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

from kerastrain.storage import disk, store


class Server:
    """Calls `meddle(method, key)` before each request. A status that it returns is the answer."""

    def __init__(self):
        self.meddle, self.requests = None, []
        self.allowed_prefix = ""  # The client may list, read and write only the keys that start so.
        self._s3, self._one_at_a_time = create_backend_app("s3"), threading.Lock()
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.address = f"http://127.0.0.1:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def stop(self):
        self._server.shutdown()

    def fail(self, pattern, status=500, times=float("inf")):
        """Refuses the requests that match, written as in `PUT run/run.json`."""

        def meddle(method, key):
            nonlocal times
            if re.search(pattern, f"{method} {key}") and (times := times - 1) >= 0:
                return status
            return None

        self.meddle = meddle

    def _answer(self, environment, respond):
        method, key = environment["REQUEST_METHOD"], environment["PATH_INFO"][1:].partition("/")[2]
        self.requests.append((method, key))
        asked = key or parse_qs(environment["QUERY_STRING"]).get("prefix", [""])[0]
        denied = not asked.startswith(self.allowed_prefix)
        if status := 403 if denied else self.meddle and self.meddle(method, key):
            environment["wsgi.input"].read(int(environment.get("CONTENT_LENGTH") or 0))
            code = {403: "AccessDenied", 412: "PreconditionFailed"}.get(status, "InternalError")
            respond(f"{status} {code}", [])
            body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
            return [] if method == "HEAD" else [body.encode()]
        with self._one_at_a_time:  # Moto's conditional write is not atomic, as S3's is.
            return list(self._s3(environment, respond))


def close_environment(patch, address):
    """Leaves the clients dummy keys and `address`, and nowhere else to look."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_", "BOTO")) or name.lower().endswith("_proxy"):
            patch.delenv(name)
    for name, value in {
        "ENDPOINT_URL": address,
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "dummy",
        "EC2_METADATA_DISABLED": "true",
        "DEFAULT_REGION": "us-east-1",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
        "MAX_ATTEMPTS": "1",  # so that a fault reaches our own retries
    }.items():
        patch.setenv(f"AWS_{name}", value)


def shorten_waits(set_value=setattr):
    set_value(disk, "LEASE_SECONDS", 2.0)
    set_value(store, "RETRY_SECONDS", 1.0)


class Bucket:
    def __init__(self, name):
        self.name, self.url, self.client = name, f"s3://{name}", boto3.client("s3")
        self.client.create_bucket(Bucket=name)

    def keys(self, prefix=""):
        """Returns the keys under `prefix`, without it and without the claims."""
        found = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix).get("Contents", [])
        return [entry["Key"].removeprefix(prefix) for entry in found if ".writer/" not in entry["Key"]]

    def read(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def write(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def upload(self, folder, prefix):
        for file in filter(os.path.isfile, folder.rglob("*")):
            self.write(f"{prefix}/{file.relative_to(folder).as_posix()}", file.read_bytes())

    def download(self, prefix, folder):
        for key in self.keys(f"{prefix}/"):
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(self.read(f"{prefix}/{key}"))
        return folder
