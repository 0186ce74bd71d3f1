"""The loader: the same results with any number of workers, and in the places where workers are awkward."""

import hashlib
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import shortcuts
import torch
import toys
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import trance_lib as tl
from trance_lib.cli import main
from trance_lib.concepts.prototypes import TopK
from trance_lib.images import lazy_image, loader
from trance_lib.models import extract, stream

CPU = torch.device("cpu")
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def starts(monkeypatch):
    """Workers start after a pass's first batch. This gives the number that each pass started."""
    counts = []
    started = loader._started
    monkeypatch.setattr(loader, "FORK_SECONDS", 0)
    monkeypatch.setattr(loader, "SPAWN_SECONDS", 0)
    monkeypatch.setattr(loader, "_started", lambda made: (counts.append(made.num_workers), started(made))[1])
    return counts


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return toys.write_tiles(tmp_path_factory.mktemp("tiles") / "red", 30)


def model_with(**settings):
    return tl.load_model(
        toys.small_cnn(), transform=lambda x: toys.TRANSFORM(x), class_names=toys.NAMES, **{"batch_size": 8} | settings
    )


def readers(workers=2, read=lambda key: (torch.zeros(250), os.getpid())):
    """The processes that read four batches of 2,000 bytes."""
    batches = loader.Loader(CPU, 2, workers).load(read, [[0, 1]] * 4)
    return {process for batch in batches for process in batch.notes}


def test_workers_change_no_result_and_no_random_state(folder, tmp_path, starts):
    toys.tiles(1)[0].resize((1000, 700)).save(tmp_path / "large.jpg")
    images = tl.load_images(folder) + tl.load_images(tmp_path)
    expected = toys.small_cnn()(torch.stack([toys.TRANSFORM(image) for image in images[:30]]))
    models = [model_with(workers=count) for count in (0, 2)]
    state = torch.get_rng_state()
    alone, helped = (extract(model, images) for model in models)
    assert starts == [2]
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(helped.logits[:30], expected)
    assert torch.equal(alone.maps, helped.maps)
    assert all(np.array_equal(a.thumbnail, b.thumbnail) for a, b in zip(alone.photos, helped.photos))
    (tmp_path / "large.jpg").unlink()  # A worker has sent back its small copy.
    assert torch.equal(alone.inputs(), helped.inputs())
    assert not multiprocessing.active_children()


def test_a_thumbnail_that_a_pass_skipped_is_made_when_asked_for(folder):
    skipped = next(stream(model_with(), folder)).photos[3]
    assert skipped.kept_thumbnail is None
    np.testing.assert_array_equal(skipped.thumbnail, toys.tiles(4)[3])


def test_a_short_pass_starts_no_worker(folder, monkeypatch):
    monkeypatch.setattr(loader.time, "perf_counter", Mock(side_effect=np.arange(0, 9, 0.01)))  # 10 ms an image
    monkeypatch.setattr(loader, "_start_method", lambda: "fork")
    monkeypatch.setattr(loader.Loader, "_from_workers", started := Mock(return_value=[]))
    feed = loader.Loader(CPU, 8, 2)
    list(feed.load(lambda key: (torch.zeros(1), None), feed.split(range(60))))
    assert not started.called
    list(feed.load(lambda key: (torch.zeros(1), None), feed.split(range(600))))
    assert started.called


def test_a_damaged_file_gives_the_same_error_from_a_worker(tmp_path, starts):
    toys.write_tiles(tmp_path, 20)
    (tmp_path / "018.png").write_bytes(b"no picture")
    with pytest.raises(OSError, match=r"^\S+018.png is damaged[^\n]*$"):
        extract(model_with(workers=1), tmp_path)
    assert starts == [1]


def test_a_users_loader_sets_the_workers_and_is_read_once(folder, starts):
    reads = []
    dataset = ImageFolder(folder.parent, lambda picture: (reads.append(1), toys.TRANSFORM(picture))[1])
    images = tl.load_images(DataLoader(dataset, num_workers=1))
    reads.clear()
    labels = [photo.label.name for photo in extract(model_with(), images).photos]
    assert (starts, labels, len(reads)) == ([1], ["red"] * 30, 8)


def test_images_that_may_hold_an_open_file_are_read_here(folder, starts):
    extract(model_with(workers=2), [Image.open(path) for path in sorted(folder.iterdir())])
    assert starts == []


def test_there_are_no_workers_in_a_clusters_job_or_on_one_core(starts, monkeypatch):
    assert len(readers()) == 3
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(readers).result() == {os.getpid()}
    with monkeypatch.context() as patch:
        patch.setattr(multiprocessing, "current_process", lambda: SimpleNamespace(daemon=True))
        assert readers() == {os.getpid()}
    monkeypatch.setattr(torch, "get_num_threads", lambda: 32)
    for quota, expected in (1, 1), (2, 3):
        monkeypatch.setattr("dask.system.cpu_count", Mock(return_value=quota))
        assert len(readers(None)) == expected


@pytest.mark.parametrize(("free", "expected"), [(7999, []), (8000, [1]), (10**9, [2])])
def test_there_are_no_more_workers_than_shared_memory_holds(starts, monkeypatch, tmp_path, free, expected):
    monkeypatch.setattr(loader, "SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(loader.shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    readers()
    assert starts == expected


def test_an_interrupt_leaves_no_worker_although_its_traceback_is_kept(folder, starts):
    dictionary = tl.ConceptDictionary(model_with(workers=2), n_concepts=3).fit(folder)
    alive = []

    def interrupt(*_):
        alive.append(len(multiprocessing.active_children()))
        if len(alive) == 2:
            raise KeyboardInterrupt

    dictionary.model.network[0][0].register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt) as kept:
        dictionary.scores(folder)
    assert kept.tb is not None
    assert (alive, multiprocessing.active_children()) == ([0, 2], [])


UNGUARDED_SCRIPT = """
import multiprocessing, os, torch
from trance_lib.images import loader
print("ran")
multiprocessing.set_start_method("spawn")
loader.SPAWN_SECONDS = 0
def double(key):
    return torch.tensor(2 * key)
batches = list(loader.Loader(torch.device("cpu"), 1, 1).load(lambda key: (double(key), os.getpid()), [[1], [2], [3]]))
print([int(batch.inputs) for batch in batches], len({batch.notes[0] for batch in batches}))
"""


def test_a_spawned_worker_takes_a_lambda_and_does_not_run_the_script_again(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["ran", "[2, 4, 6] 2"]


def test_what_cannot_be_sent_to_a_spawned_worker_is_left_to_the_main_process():
    lock = threading.Lock()
    rebuild, arguments = loader._Batches(lambda key: (torch.zeros(1), lock), [[0]]).__reduce__()
    assert rebuild(*arguments)[0] is None


def test_the_batch_is_halved_until_it_fits(folder):
    model = model_with(batch_size=20)
    expected = extract(model, folder).logits

    def run_out(_, inputs):
        if len(inputs[0]) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.network[0][0].register_forward_pre_hook(run_out)
    room = 6
    torch.testing.assert_close(extract(model, folder).logits, expected)
    assert model.loader.batch_size == 5
    room = 0
    with pytest.raises(ValueError, match="out of memory"):
        extract(model, folder)


def test_bfloat16_rounds_the_maps_but_not_the_ledger(folder):
    exact, rounded = (extract(model_with(precision=each), folder) for each in ("float32", "bfloat16"))
    assert rounded.maps.dtype == rounded.logits.dtype == torch.float32
    assert 1e-4 < (rounded.maps - exact.maps).norm() / exact.maps.norm() < 1e-2
    torch.testing.assert_close(rounded.logits, toys.small_cnn()[1:](rounded.maps))


def test_a_command_passes_its_options_to_the_model(folder, monkeypatch):
    monkeypatch.setattr("trance_lib.models.load_model", load := Mock(side_effect=ValueError("Stop.")))
    assert main(["audit", str(folder), "--batch-size", "3", "--workers", "1", "--precision", "bfloat16"]) != 0
    assert {"batch_size": 3, "workers": 1, "precision": "bfloat16"}.items() <= load.call_args.kwargs.items()


def test_the_running_top_k_is_that_of_a_full_sort():
    scores = torch.randint(-3, 4, (5, 40), generator=torch.Generator().manual_seed(0)) / 2
    scores[0] = -1
    top = TopK(5, 6, (1, 1), CPU, floor=-1)
    for images in torch.randperm(40, generator=torch.Generator().manual_seed(1)).split(7):
        top.offer(images, scores[:, images], scores[:, images, None, None])
    best = top.best()
    for concept, own in enumerate(scores.tolist()):
        expected = [image for image in sorted(range(40), key=lambda i: -own[i]) if own[image] > -1][:6]
        assert best.images[concept, best.ranked(concept)].tolist() == expected
        assert best.maps[concept, best.ranked(concept), 0, 0].tolist() == [own[image] for image in expected]


def test_an_audit_and_its_tuning_read_little_and_do_not_depend_on_workers(tmp_path, starts, monkeypatch):
    photos = shortcuts.write(tmp_path)
    monkeypatch.setattr(lazy_image, "open_image", decodes := Mock(wraps=lazy_image.open_image))
    monkeypatch.setattr(hashlib, "file_digest", hashes := Mock(wraps=hashlib.file_digest))

    def audited(workers):
        model = shortcuts.split(shortcuts.network())
        model.run_with(8, workers, "float32")
        return tl.Audit(model, n_concepts=2, budget=400).fit(photos)

    alone = audited(0)
    assert 120 <= decodes.call_count <= 2 * 120 + 8  # A few bundled photographs are read too.
    assert hashes.call_count == 120
    helped = audited(1)
    assert len(starts) > 2
    repair, helped_repair = (each.repair(shortcuts.the_mark(each), "tune", epochs=1) for each in (alone, helped))
    pd.testing.assert_frame_equal(helped.suspects, alone.suspects, check_exact=True)
    torch.testing.assert_close(helped_repair.module.state_dict(), repair.module.state_dict(), rtol=0, atol=0)


def test_a_file_is_hashed_again_once_it_is_written(tmp_path):
    path = toys.write_tiles(tmp_path, 1) / "000.png"
    source = tl.load_images(tmp_path).sources[0]
    before = source.content_hash()
    path.write_bytes(path.read_bytes() + b"\0")
    assert source.content_hash() == tl.load_images(tmp_path).sources[0].content_hash() != before
