"""Earlier files are kept, messages say what was written, and neither pages nor caches give anything away."""

import errno
import html
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import shortcuts
import toys
from safetensors.torch import save_file

import trance_lib as tl
from trance_lib.auditing.workers import Workers
from trance_lib.cli import main
from trance_lib.models.saving import save_weights
from trance_lib.report.paths import PagePaths

MODEL = ["--model", "nets.py:build", "--weights", "w.safetensors", "--classes", "red", "green"]
MODEL += ["--size", "64", "--crop", "1", "--mean", "0", "--std", "1"]
AUDIT = ["audit", "labels.csv", *MODEL, "--concepts", "4", "--budget", "0", "--no-suggest-names"]
WHY = ["why", "photos/red/=marked000.png", "--examples", "photos", *MODEL, "--concepts", "3"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "a project"
    shortcuts.write(folder / "photos", 14, 10)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TRANCE_DATA", str(tmp_path / "cache"))
    Path("photos/red/broken.png").write_text("no picture")
    shutil.copy("photos/green/plain020.png", "photos/green/twin.png")
    rows = [f"{path},{path.parent.name}\n" for path in sorted(Path("photos").glob("*/*"))]
    Path("labels.csv").write_text("path,label\n" + "".join(rows))
    Path("nets.py").write_text("import shortcuts\ndef build(): return shortcuts.network(classes=2)")
    save_file(shortcuts.network(classes=2).state_dict(), "w.safetensors")
    return folder


def script_data(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', Path(page).read_text("utf-8"))[1])


def test_a_second_audit_keeps_the_first_and_says_so(capsys):
    assert main(AUDIT) == 0
    assert main(AUDIT) == 0
    assert "is kept as" not in capsys.readouterr().out  # it held the same
    first = Path("audit.audit").read_bytes()
    assert main([*AUDIT, "--seed", "1"]) == 0
    assert "is kept as audit.earlier-1.audit" in capsys.readouterr().out
    assert Path("audit.earlier-1.audit").read_bytes() == first != Path("audit.audit").read_bytes()


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "Disk full"), 1)])
@pytest.mark.parametrize("stops_at", ["audit.audit", "audit.html"])
def test_a_command_that_stops_says_what_it_wrote(stops_at, error, status, monkeypatch, capsys):
    replace = Path.replace

    def stopping(partial, path):
        if path.name == stops_at:
            raise error
        return replace(partial, path)

    monkeypatch.setattr(Path, "replace", stopping)
    before = {*os.listdir(), "__pycache__"}
    assert main(AUDIT) == status
    said, new = capsys.readouterr().err.splitlines()[-1], set(os.listdir()) - before
    assert new == ({"audit.audit"} if stops_at == "audit.html" else set())
    assert set(re.findall(r"audit\.\w+", said)) == new
    assert ("No output was written" in said) == (status == 130 and not new)


def test_a_loaded_audit_replaces_nothing_that_it_read_even_after_a_move(tmp_path, monkeypatch):
    assert main(AUDIT) == 0
    monkeypatch.chdir(Path.cwd().rename(tmp_path / "moved"))
    audit = tl.Audit.load("audit.audit", with_model=False)
    read = ["labels.csv", "nets.py", "w.safetensors", *Path("photos").glob("*/*")]
    assert set(audit.result.files) == {str(Path(file).absolute()) for file in read}

    model = tl.load_model(
        shortcuts.network(classes=2),
        preprocessing={"size": 64, "crop": 1, "mean": 0, "std": 1},
        class_names=["red", "green"],
    )
    audit = tl.Audit.load("audit.audit", model)
    for file in read:
        with pytest.raises(ValueError, match="would replace the input"):
            audit.save(file)
    audit.name_suspect(0, "the square")
    audit.save("audit.audit", pictures=False)
    assert tl.Audit.load("audit.earlier-1.audit", with_model=False).result.scan.data.has_pictures


@pytest.mark.parametrize(
    "fitted",
    [
        lambda model, images: tl.Explainer(model, "sparse", 3).fit(images, "red"),
        lambda model, images: tl.ConceptDictionary(model, "sparse", 3).fit(images).explainer("red"),
        lambda model, images: tl.ConceptGraph(model, n_concepts=3).fit(images),
    ],
    ids=["explainer", "dictionary", "graph"],
)
def test_saving_concepts_replaces_no_input_and_keeps_the_file_that_was_loaded(fitted, model):
    images = tl.load_images("labels.csv")[:10]
    holder = fitted(model, images)
    for file in "labels.csv", images.paths[3]:
        with pytest.raises(ValueError, match="would replace the input"):
            holder.save(file)
    holder.save("a.trance")
    first = Path("a.trance").read_bytes()
    type(holder).load("a.trance", model).save("a.trance", pictures=False)
    assert Path("a.earlier-1.trance").read_bytes() == first != Path("a.trance").read_bytes()


def test_saving_weights_keeps_other_weights(model):
    Path("fixed.pt").write_bytes(b"earlier")
    save_weights(model.network, model, "fixed.pt")
    assert Path("fixed.earlier-1.pt").read_bytes() == b"earlier" != Path("fixed.pt").read_bytes()


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:200], lambda b: b[:170] + b"\xff" + b[171:]])
def test_only_a_damaged_part_of_a_scan_is_run_again(damage):
    def job(_, numbers):
        ran.extend(numbers)
        return ({"values": np.full(50, number)} for number in numbers)

    ran, workers = [], Workers(folder=Path("parts"))
    list(workers.resume(job, None, [1, 2, 3], ["a", "b", "c"]))
    part = Path("parts/scan-b.npz")
    part.write_bytes(damage(part.read_bytes()))
    results = workers.resume(job, None, [1, 2, 3], ["a", "b", "c"])
    assert sorted(each["values"].sum() for each in results) == [50, 100, 150]
    assert ran == [1, 2, 3, 2]
    assert not part.parent.stat().st_mode & 0o077


@pytest.mark.parametrize("command", [AUDIT, WHY, ["explain", "photos", *MODEL, "--concepts", "2"]], ids=lambda c: c[0])
def test_no_page_holds_an_absolute_path(command, tmp_path):
    assert main([*command, "--out", "pages/a.html"]) == 0
    page = html.unescape(Path("pages/a.html").read_text("utf-8"))
    assert "../photos/red/broken.png" in page
    assert not [place for place in (str(tmp_path.parent), "a project", sys.prefix) if place in page]


@pytest.mark.filterwarnings("ignore")
def test_a_model_from_a_folder_goes_by_the_folders_name(tmp_path):
    toys.hugging_face_vit(tmp_path / "runs/best")
    assert main(["explain", "photos/green", "--model", str(tmp_path / "runs/best"), "--concepts", "2"]) == 0
    page = Path("report.html").read_text("utf-8")
    assert "What best relies on" in page
    assert "runs/" not in page


def test_a_page_outside_the_home_folder_does_not_name_it_and_its_commands_work(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    assert main([*AUDIT, "--out", str(tmp_path / "public/a.html")]) == 0
    monkeypatch.chdir(tmp_path / "public")
    assert project.name not in Path("a.html").read_text("utf-8")
    data = script_data("a.html")
    assert sorted(data["folders"]) == [".../green/", ".../red/"]
    picture = data["folders"][data["folder"][0]] + data["names"][0]
    assert main([*shlex.split(data["why"])[1:], picture, "--concepts", "3"]) == 0
    assert project.name not in Path("why.html").read_text("utf-8")


def test_a_projects_own_python_is_named_from_the_page(project, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(project / ".venv"))
    monkeypatch.setattr(sys, "executable", str(project / ".venv/bin/python"))
    assert main([*AUDIT, "--out", "pages/a.html"]) == 0
    command = script_data("pages/a.html")["command"]
    assert command.startswith("../.venv/bin/python -m trance_lib repair a.audit")
    assert "--model ../nets.py:build" in command


def test_relative_paths_lead_to_the_file_through_links(project, tmp_path):
    (tmp_path / "deep/pages").mkdir(parents=True)
    Path("pages").symlink_to(tmp_path / "deep/pages")
    Path("linked").symlink_to(tmp_path / "deep")
    table = str(project / "labels.csv")
    assert Path("pages", PagePaths(Path("pages"), [table]).of_file(table)).samefile(table)
    behind = str(project / "linked/a.png")
    assert PagePaths(Path(), [behind]).of_file(behind) == "linked/a.png"
    far = ["/mnt/clinic/train/red/a.png", "/mnt/clinic/val/red/a.png"]
    assert PagePaths(Path(), far).in_text(f"{far[1]} is damaged, 1/2.") == ".../val/red/a.png is damaged, 1/2."


def test_the_cache_of_why_is_private_follows_content_and_remembers_what_was_left_out(tmp_path, capsys):
    def fits():
        assert main(WHY) == 0
        said = capsys.readouterr().out
        assert "broken.png" in said
        assert "broken.png" in Path("why.html").read_text("utf-8")
        return "Finding concepts" in said

    def write_example(seed):
        shortcuts.pictures(1, 1, seed=seed)[0].save("photos/green/same size.bmp")
        os.utime("photos/green/same size.bmp", ns=(0, 0))

    cache = tmp_path / "cache/graphs"
    cache.mkdir(0o755, parents=True)
    write_example(7)
    assert fits()
    assert not fits()
    (file,) = cache.iterdir()
    assert not (cache.stat().st_mode | file.stat().st_mode) & 0o077
    file.write_bytes(b"damaged")
    assert fits()
    assert list(cache.iterdir()) == [file]
    write_example(8)
    assert fits()


def test_why_takes_other_weights_than_an_audits_only_when_they_are_named(capsys):
    assert main(AUDIT) == 0
    save_file(shortcuts.network(0, classes=2).state_dict(), "w.safetensors")
    command = [*WHY[:2], "--examples", "audit.audit", "--model", "nets.py:build", "--concepts", "3"]
    assert main(command) == 1
    assert "other weights" in capsys.readouterr().err
    assert not Path("why.html").exists()
    assert main([*command, "--weights", "w.safetensors"]) == 0


def test_an_interrupted_demo_leaves_nothing_and_names_no_scratch_file(model, monkeypatch, capsys):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("trance_lib.auditing.demo._fine_tuned", lambda _: model)
    monkeypatch.setattr("trance_lib.auditing.demo.extract", interrupted)  # after the weights are saved
    assert main(["demo", "--out", "new/demo"]) == 130
    assert "No output was written" in capsys.readouterr().err
    assert not os.listdir("new")
