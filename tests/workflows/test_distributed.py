"""Two logical CPUs in one process, and two worker processes on loopback."""

import contextlib
import json
import re
import shutil
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

import kerastrain
from kerastrain.config.training import DeviceConfig
from kerastrain.runs.folder import RunFolder
from kerastrain.training.strategy import open_cluster, read_tf_config
from tests.workflows.meddling import ROOT, assert_identical, finish, last_arrays, rows, start

# One shard for two workers, and 15 validation images for two replicas.
PLAIN = {
    **{"model": "lenet5", "image_size": 16, "batch_size": 8, "accumulation_steps": 2, "steps": 12},
    **{"optimizer": "sgdw", "learning_rate": 0.1, "clip_norm": 0.1, "ema_decay": 0.9, "mixup": 0.4},
    **{"log_every_steps": 2, "checkpoint_every_steps": 2, "num_shards": 1, "eval_split": "none"},
}


def as_flags(values):
    return [f"--{name}={value}" for name, value in values.items()]


def tf_configs():
    with socket.socket() as first, socket.socket() as second:
        for server in (first, second):
            server.bind(("127.0.0.1", 0))
        workers = [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]
    return [
        json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": i}}) for i in (0, 1)
    ]


def two_workers(flags, run_dir, kill=None, **variables):
    """The second worker's run folder is one that it must never create."""
    chief, other = tf_configs()
    unused = run_dir.with_name("unused")
    processes = [
        start([*flags, f"--run_dir={run_dir}"], TF_CONFIG=chief, **variables),
        start([*flags, f"--run_dir={unused}"], kill, TF_CONFIG=other),
    ]
    try:
        results = [finish(processes[0])]
        if kill and kill.get("hang"):
            processes[1].kill()
        results.append(finish(processes[1]))
    finally:
        processes[1].kill()
    assert not unused.exists()
    return results


def assert_close(first, second):
    ours, theirs = last_arrays(first), last_arrays(second)
    for name in (name for name in ours if not name.startswith("metrics/")):
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5, err_msg=name)
    assert rows(second) == [pytest.approx(row, abs=1e-5) for row in rows(first)]


@pytest.fixture(scope="module")
def one_replica(tiny_photos, tmp_path_factory):
    return kerastrain.train(tiny_photos, tmp_path_factory.mktemp("one"), export=False, **PLAIN).run_dir


def test_mirrored_agrees_with_one_replica_and_takes_over_its_checkpoint(tiny_photos, one_replica, tmp_path):
    paused = kerastrain.train(tiny_photos, tmp_path, export=False, max_minutes=1e-9, **PLAIN)
    assert paused.step == 1
    status, output = finish(start([f"--run_dir={tmp_path}", "--cpu_replicas=2", "--export"]))
    assert status == 0 and "2 x CPU (mirrored)" in output and "C++ loader" in output, output
    assert_close(one_replica, tmp_path)


def test_workers_agree_with_one_replica_and_survive_a_kill(tiny_photos, one_replica, tmp_path):
    flags = [*as_flags(PLAIN), f"--data={tiny_photos}"]
    chief, other = two_workers(flags, tmp_path / "whole")
    assert chief[0] == other[0] == 0 and "C++ loader" in chief[1], (chief, other)
    assert_close(one_replica, tmp_path / "whole")

    flags.append("--noexport")
    chief, other = two_workers(flags, tmp_path / "cut", {"step": 5, "name": "SIGKILL"})
    assert (chief[0], other[0]) == (1, -signal.SIGKILL), (chief, other)
    assert "Start all workers again" in chief[1] and "Traceback" not in chief[1]
    chief, other = two_workers(flags, tmp_path / "cut")
    assert chief[0] == other[0] == 0 and "Resuming" in chief[1], (chief, other)
    assert_identical(tmp_path / "whole", tmp_path / "cut")


def helped(output):
    return sum(map(int, re.findall(r"features of (\d+) images for the chief", output)))


@pytest.mark.thorough
def test_workers_share_the_features_of_a_search_and_choose_as_one_does(tiny_hub, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (60, 72, 96, 3), np.uint8)
    np.savez(data := tmp_path / "noise.npz", images=noise, labels=np.arange(60) % 2)
    flags = {"data": data, "pretrained": tiny_hub, "precision": "float32", "export": False}
    flags |= {"effort": "high", "epochs": 0}
    alone = RunFolder(kerastrain.train(run_dir=tmp_path / "alone", **flags).run_dir)
    assert len(tried := alone.read_record().candidates) > 1
    chief, other = two_workers(as_flags(flags), tmp_path / "run", KERASTRAIN_CACHE=str(tmp_path / "new"))
    assert chief[0] == other[0] == 0 and helped(other[1]) > 0, (chief, other)
    assert RunFolder(tmp_path / "run").read_record().candidates == tried
    np.testing.assert_equal(last_arrays(tmp_path / "run"), last_arrays(alone.path))


@pytest.mark.slow
def test_workers_train_the_folds_of_a_frozen_backbone_together(tiny_data, tmp_path):
    flags = {"data": tiny_data.folder, "model": "lenet5", "freeze": "backbone", "fit_head": False, "folds": 2}
    flags |= {"steps": 4, "batch_size": 8, "image_size": 16, "export": False}
    alone = RunFolder(kerastrain.train(run_dir=tmp_path / "alone", **flags).run_dir)
    chief, other = two_workers(as_flags(flags), tmp_path / "run", KERASTRAIN_CACHE=str(tmp_path / "new"))
    assert chief[0] == other[0] == 0 and helped(other[1]) > 0, (chief, other)
    logits = RunFolder(tmp_path / "run").read_held_out().logits
    np.testing.assert_allclose(logits, alone.read_held_out().logits, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGKILL", "SIGSTOP"])
def test_a_waiting_worker_ends_when_its_chief_is_lost(tiny_data, tiny_hub, tmp_path, name):
    flags = [f"--data={tiny_data.folder}", f"--pretrained={tiny_hub}", f"--run_dir={tmp_path / 'run'}"]
    chief, other = (start([*flags, "--peer_timeout=30"], TF_CONFIG=config) for config in tf_configs())
    try:
        assert any("for the chief" in line for line in other.stdout)
        chief.send_signal(getattr(signal, name))
        status, output = finish(other)
    finally:
        chief.kill()
        other.kill()
    assert status == 1 and "Start all workers again" in output, output


@pytest.fixture
def two_hosts():
    """Yields the commands that enter two private network namespaces, which reach only each other."""
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("needs unshare, nsenter and ip")
    with contextlib.ExitStack() as stack:

        def host(*unshare):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}  # It ends when these are closed.
            holder = stack.enter_context(subprocess.Popen([*unshare, "sh", "-c", "echo; cat"], **pipes))
            if not holder.stdout.readline():
                pytest.skip("network namespaces are not allowed here")
            return holder.pid, [
                "nsenter",
                f"--target={holder.pid}",
                "--user",
                "--net",
                "--preserve-credentials",
            ]

        _, first = host("unshare", "--map-root-user", "--net")
        pid, second = host(*first, "unshare", "--net")
        if subprocess.run(
            [*first, *f"ip link add wire type veth peer name wire netns {pid}".split()]
        ).returncode:
            pytest.skip("this kernel has no veth")
        for number, inside in enumerate((first, second), 1):
            setup = f"address add 192.0.2.{number}/24 dev wire\nlink set wire up\nlink set lo up\n"
            subprocess.run([*inside, "ip", "-batch", "-"], input=setup, text=True, check=True)
        yield first, second


@pytest.mark.thorough
def test_a_master_and_a_worker_on_separate_networks_ignore_a_web_proxy(
    tiny_photos, one_replica, two_hosts, tmp_path
):
    cluster = {"master": ["192.0.2.1:2222"], "worker": ["192.0.2.2:2222"]}
    flags = [*as_flags(PLAIN), f"--data={tiny_photos}", "--noexport", "--peer_timeout=120"]
    processes = [
        start(
            [*flags, f"--run_dir={tmp_path / kind}"],
            inside=inside,
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": kind, "index": 0}}),
            https_proxy="http://127.0.0.1:3128",  # In these namespaces, nothing listens there.
        )
        for kind, inside in zip(cluster, two_hosts, strict=True)
    ]
    results = [finish(process) for process in processes]
    assert [status for status, _ in results] == [0, 0], results
    assert_close(one_replica, tmp_path / "master")
    assert not (tmp_path / "worker").exists()


@pytest.mark.slow
def test_a_signal_to_one_worker_saves_and_stops_both(tiny_photos, tmp_path):
    flags = [*as_flags(PLAIN), f"--data={tiny_photos}", "--steps=10000"]
    chief, other = two_workers(flags, tmp_path / "run", {"step": 3, "name": "SIGTERM"})
    assert chief[0] == other[0] == 128 + signal.SIGTERM, (chief, other)
    assert f"after saving step {last_arrays(tmp_path / 'run')['counters/steps']}." in chief[1]


@pytest.mark.slow
def test_a_stuck_peer_ends_the_other(tiny_photos, tmp_path):
    flags = [*as_flags(PLAIN), f"--data={tiny_photos}", "--peer_timeout=20"]
    chief, _ = two_workers(flags, tmp_path / "run", {"step": 3, "name": "SIGKILL", "hang": True})
    assert chief[0] == 1 and "--peer_timeout" in chief[1].splitlines()[-1], chief


def test_an_absent_peer_ends_the_other(tiny_data, tmp_path):
    flags = [f"--data={tiny_data.folder}", f"--run_dir={tmp_path}", "--peer_timeout=1"]
    status, output = finish(start(flags, TF_CONFIG=tf_configs()[0]))
    assert status == 1 and "still absent after 1 s" in output.splitlines()[-1], output


def test_replicas_skip_together_share_statistics_and_differ_in_dropout():
    command = [sys.executable, "-m", "tests.workflows.two_replicas"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["moved_by_overflow"] == 0 and seen["scales"] == [64, 64]
    assert seen["moved_by_step"] > 0 and seen["gap_between_replicas"] == 0
    assert seen["moved_in_second_cluster"] > 0
    assert seen["seeds"][0] != seen["seeds"][1]
    assert seen["synchronized_against_one_replica"] < 1e-5 < seen["plain_against_one_replica"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs the variable TF_CONFIG"),
        ("{'cluster': 1}", "not usable"),
        ('{"cluster": {"worker": ["a:1"]}}', "lacks 'task'"),
        ('{"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 1}}', "no worker number 1"),
        ('{"cluster": {"worker": ["a", "b"]}, "task": {"type": "worker", "index": 1}}', "host:port"),
        ('{"cluster": {"chief": ["a:1"], "master": ["b:1"]}, "task": {}}', "more than one chief"),
    ],
)
def test_a_bad_tf_config_is_explained(monkeypatch, text, cause):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(kerastrain.InputError, match=cause):
        open_cluster(DeviceConfig(strategy="multi_worker"))


@pytest.mark.parametrize(("kind", "role"), [("master", "chief"), ("worker", "worker")])
def test_a_master_is_the_chief(monkeypatch, kind, role):
    cluster = {"master": ["a:1"], "worker": ["b:1"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": kind, "index": 0}}))
    assert read_tf_config() == (("a:1",), ("b:1",), role, 0)
