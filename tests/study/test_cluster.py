"""A study on a real `dask scheduler` and its workers, all on loopback."""

import json
import socket
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
import shortcuts
import toys

import trance_lib as tl
from trance_lib import cli
from trance_lib.auditing.detect import scanning
from trance_lib.utils import cluster

CLASSES = ["n02105412", "n02085620", "n01614925", "n01537544", "n03028079"]
PROFILE = f"""
run: []
parameters: {{device: cpu}}
study:
  models: resnet18.a1_in1k
  classes: {CLASSES}
  experiments:
    - name: accuracy
    - {{name: concepts, method: [ice-nmf, aligned-nmf], n_concepts: 3}}
"""
N_CELLS = 3 * len(CLASSES)
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def started(*arguments):
            process = stack.enter_context(subprocess.Popen([sys.executable, *map(str, arguments)], cwd=tmp_path))
            stack.callback(process.kill)
            return process

        yield started


def wait_for(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("the cluster has stopped making progress")


def write_study(folder, n_classes):
    """The command that runs it, up to the name of its output."""
    for seed, name in enumerate(CLASSES[:n_classes]):
        toys.write_tiles(folder / "data" / name, 30, seed)
    (folder / "study.yaml").write_text(PROFILE)
    return ["reproduce", "--profile", str(folder / "study.yaml"), "--data", str(folder / "data"), "--out"]


def start_cluster(folder, start, n_workers):
    contact = folder / "scheduler.json"
    start("-m", "dask", "scheduler", "--port", 0, "--scheduler-file", contact, *LOOPBACK)
    wait_for(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"))
    address = json.loads(contact.read_text())["address"]
    worker = ["-m", "dask", "worker", address, "--nthreads", 1, "--no-nanny", *LOOPBACK]
    return address, [start(*worker) for _ in range(n_workers)]


def assert_same_without_the_cluster(command, out):
    alone = out.with_name("alone")
    assert cli.main([*command, str(alone)]) == 0
    for name in "accuracy", "concepts", "predictions":
        tables = (pd.read_csv(folder / f"{name}.csv") for folder in (out, alone))
        pd.testing.assert_frame_equal(*(table.filter(regex="(?<!seconds)$") for table in tables), check_exact=True)


@pytest.mark.full
def test_a_cluster_gives_the_same_numbers(tmp_path, start):
    address, _ = start_cluster(tmp_path, start, 1)
    command, out = write_study(tmp_path, 1), tmp_path / "cluster"
    assert cli.main([*command, str(out), "--scheduler", address]) == 0
    assert_same_without_the_cluster(command, out)


@pytest.mark.full
def test_losing_a_worker_and_then_the_client_loses_nothing(tmp_path, start):
    address, workers = start_cluster(tmp_path, start, 2)
    command, out = write_study(tmp_path, len(CLASSES)), tmp_path / "cluster"

    def cells():
        return {path.name: path.stat().st_mtime_ns for path in out.glob("cells/*.json")}

    with cluster.connect(address) as observer:
        observer.wait_for_workers(2, timeout=300)
        client = start("-c", "from trance_lib.cli import main; main()", *command, out, "--scheduler", address)
        wait_for(cells)
        assert all(observer.processing().values())
        workers[0].kill()
        at_first_loss = len(cells())
        wait_for(lambda: len(cells()) >= at_first_loss + 3)
        client.kill()
    finished = cells()
    assert len(finished) < N_CELLS
    assert not (out / "concepts.csv").exists()

    assert cli.main([*command, str(out), "--scheduler", address]) == 0
    assert len(cells()) == N_CELLS
    assert finished.items() <= cells().items()
    assert_same_without_the_cluster(command, out)


def test_an_address_where_no_scheduler_listens_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match="No Dask scheduler answers at 'tcp://127.0.0.1:"):
            cluster.connect(f"tcp://127.0.0.1:{silent.getsockname()[1]}")


def test_a_scheduler_without_a_study_is_refused(tmp_path, capsys):
    assert cli.main(["reproduce", "--out", str(tmp_path), "--scheduler", "inproc://unused"]) == 1
    assert "Choose a profile that has one" in capsys.readouterr().err


def test_an_audit_has_the_same_findings_when_one_of_two_workers_is_killed(tmp_path, start, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(toys.__file__).parent))
    monkeypatch.setattr(scanning, "IMAGES_PER_JOB", 4)
    photos, model = shortcuts.write(tmp_path / "photos"), shortcuts.split(shortcuts.network())
    address, workers = start_cluster(tmp_path, start, 2)
    with cluster.connect(address) as client:
        client.wait_for_workers(2)
    add = scanning._MergedScores.add
    with monkeypatch.context() as patch:
        # The first part is read in this process, and the second comes from a worker.
        patch.setattr(
            scanning._MergedScores,
            "add",
            lambda self, part: ("unreadable" in part and workers[0].kill(), add(self, part)),
        )
        patch.setattr(scanning, "read_described", counted := Mock(wraps=scanning.read_described))
        spread = tl.Audit(model, n_concepts=6).fit(photos, scheduler=address)
    alone = tl.Audit(model, n_concepts=6).fit(photos)
    assert workers[0].wait(10)
    assert counted.call_count == 1
    assert len(alone.findings)
    pd.testing.assert_frame_equal(spread.findings, alone.findings)
    pd.testing.assert_frame_equal(spread.suspects, alone.suspects)


def test_a_paused_worker_is_reported(tmp_path, start, monkeypatch):
    monkeypatch.setattr(cluster, "STATUS_INTERVAL_SECONDS", 0.2)
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE", "0.0001")
    with cluster.connect(start_cluster(tmp_path, start, 1)[0]) as client:
        wait_for(lambda: "paused" in str(client.scheduler_info()["workers"]))
        with (
            warnings.catch_warnings(action="error"),
            pytest.raises(UserWarning, match="paused 1 of 1.*--memory-limit 0"),
        ):
            next(cluster.run_jobs(client, max, 0, [1]))
