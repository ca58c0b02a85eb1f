"""Real Ray nodes. They run only in private network namespaces, which reach nothing but each other."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

import kerastrain
from tests.test_parallel import contents
from tests.workflows import test_distributed
from tests.workflows.meddling import ROOT, finish, last_arrays
from tests.workflows.test_distributed import as_flags

two_hosts = test_distributed.two_hosts
HEAD = "192.0.2.1:6379"
CAPTURED = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": ROOT}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("many"), np.random.default_rng(0)
    for index in range(1200):
        pixels = random.integers(0, 120, (64, 64, 3), np.uint8)
        pixels[..., index % 3] += 110
        (folder / f"class{index % 3}").mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"class{index % 3}/{index}.jpg")
    return folder


@contextlib.contextmanager
def node(inside, home, *flags):
    """Yields a running node's first process. It starts as docs/distributed.md says."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    command = [*inside, sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1"]
    command += ["--disable-usage-stats", "--object-store-memory=200000000", *flags]
    variables = {"HOME": str(home), "RAY_TMPDIR": str(home), "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, env=os.environ | variables, **CAPTURED) as process:
        try:
            lines = []
            while "Ray runtime started" not in "".join(lines[-1:]):
                lines.append(process.stdout.readline())
                assert lines[-1], "".join(lines)
            yield process
        finally:
            kill(process)


def kill(process):
    if process.poll() is None:
        for member in (first := psutil.Process(process.pid), *first.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def is_in_a_part(process):
    with contextlib.suppress(psutil.Error):
        members = psutil.Process(process.pid).children(recursive=True)
        return any("ray::_run_part" in " ".join(member.cmdline()) for member in members)


def start(inside, arguments, cache):
    command = [*inside, sys.executable, "-m", "kerastrain.main", *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | {"KERASTRAIN_CACHE": str(cache)}, **CAPTURED)


@pytest.fixture
def losing_a_node(two_hosts, tmp_path, monkeypatch):
    """Runs a command on two nodes, and kills all of the second's processes in the middle of a part."""
    first, second = two_hosts
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())

    def run(*arguments):
        with node(second, home, f"--address={HEAD}", "--node-ip-address=192.0.2.2") as other:
            command = start(first, [*arguments, f"--cluster={HEAD}"], tmp_path / "cache")
            while not is_in_a_part(other):
                assert command.poll() is None, finish(command)
                time.sleep(0.002)
            kill(other)
        status, output = finish(command)
        assert status == 0 and "Ray has 2 core(s) on 2 node(s)" in output, output

    with tempfile.TemporaryDirectory() as short:  # The path of a socket in it may have 107 bytes.
        home = Path(short)
        with node(first, home, "--head", "--node-ip-address=192.0.2.1", "--include-dashboard=false"):
            yield run


def test_a_lost_node_changes_no_byte_of_the_shards(photos, losing_a_node, tmp_path):
    losing_a_node("convert", f"--input={photos}", f"--output={tmp_path / 'there'}", "--max_side=60")
    assert contents(tmp_path / "there") == contents(
        kerastrain.convert(photos, tmp_path / "here", max_side=60).folder
    )


def test_a_lost_node_changes_no_answer(photos, tiny_run, losing_a_node, tmp_path):
    flags = {"run_dir": tiny_run, "batch_size": 32}
    losing_a_node("predict", photos, *as_flags(flags), f"--output={tmp_path / 'there.jsonl'}")
    here = kerastrain.predict(photos, output=tmp_path / "here.jsonl", **flags).output
    assert (tmp_path / "there.jsonl").read_bytes() == here.read_bytes()


def test_a_lost_node_changes_no_weight_of_a_fitted_head(photos, tiny_run, losing_a_node, tmp_path):
    data = kerastrain.convert(photos, tmp_path / "shards").folder
    flags = {"data": data, "pretrained": tiny_run, "freeze": "backbone", "fit_head": True, "epochs": 0}
    flags |= {"export": False, "precision": "float32", "image_size": 64}
    losing_a_node("train", *as_flags(flags), f"--run_dir={tmp_path / 'there'}")
    here = kerastrain.train(run_dir=tmp_path / "here", **flags).run_dir
    np.testing.assert_equal(last_arrays(tmp_path / "there"), last_arrays(here))


def test_a_local_cluster_gives_the_same_features_and_tries_to_reach_nothing(
    photos, tiny_run, two_hosts, tmp_path
):
    inside = two_hosts[0]
    flags = [photos, f"--run_dir={tiny_run}", f"--output={tmp_path / 'there.npz'}", "--cluster=local"]
    status, output = finish(start(inside, ["embed", *flags], tmp_path))
    assert status == 0 and "on 1 node(s)" in output, output
    here = kerastrain.embed(photos, run_dir=tiny_run)
    np.testing.assert_array_equal(np.load(tmp_path / "there.npz")["embeddings"], here.embeddings)
    # The kernel counts each attempt to reach an address beyond the namespaces.
    names, values, *_ = subprocess.check_output([*inside, "cat", "/proc/net/snmp"], text=True).splitlines()
    assert dict(zip(names.split(), values.split(), strict=True))["OutNoRoutes"] == "0"


LISTENERS = """
import psutil
from kerastrain import parallel, ray_workers
for _ in range(2):
    with ray_workers.connected("local"):
        assert list(parallel.spread(abs, [1, 2], read=lambda job: -job, threads=1)) == [(1, 1), (2, 2)]
        print(*{one.laddr.ip for one in psutil.net_connections() if one.status == "LISTEN"})
"""


def test_a_local_cluster_listens_on_loopback_and_can_start_again(two_hosts):
    done = subprocess.run([*two_hosts[0], sys.executable, "-c", LISTENERS], **CAPTURED)
    assert done.returncode == 0 and len(done.stdout.splitlines()) == 2, done.stdout
    assert {ip.removeprefix("::ffff:") for ip in done.stdout.split()} == {"127.0.0.1"}


def test_an_onnx_file_gives_the_same_answers(photos, tiny_run, two_hosts, tmp_path):
    kerastrain.export(tiny_run, export_dir=tmp_path / "onnx", export_format="onnx")
    flags = [photos, f"--export_dir={tmp_path / 'onnx'}", f"--output={tmp_path / 'there.csv'}"]
    status, output = finish(start(two_hosts[0], ["predict", *flags, "--cluster=local"], tmp_path))
    assert status == 0, output
    here = kerastrain.predict(photos, export_dir=tmp_path / "onnx", output=tmp_path / "here.csv").output
    assert (tmp_path / "there.csv").read_bytes() == here.read_bytes()


@pytest.mark.parametrize("address", ["127.0.0.1:6379", "head"])
def test_a_wrong_address_is_explained(photos, two_hosts, tmp_path, address):
    flags = ["convert", f"--input={photos}", f"--output={tmp_path / 'out'}", f"--cluster={address}"]
    status, output = finish(start(two_hosts[0], flags, tmp_path))
    assert status == 2 and "does not answer" in output and not (tmp_path / "out").exists(), output
