"""The commands as a team uses them: its own model, a check of each checkpoint, files that move, and no pictures."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import shortcuts
from safetensors.torch import save_file
from torch import nn

import trance_lib as tl
from trance_lib.cli import main

MODEL = """
from pathlib import Path
import shortcuts

def build():
    Path("imported").touch()
    return shortcuts.network()

def loaded():
    return shortcuts.split(shortcuts.network())
"""
OWN = ["--model", "nets.py:build"]
TRAINED = [
    *OWN,
    "--weights",
    "w.safetensors",
    "--classes",
    *shortcuts.NAMES,
    "--size",
    "64",
    "--mean",
    "0",
    "--std",
    "1",
]
AUDIT = ["audit", "photos", *TRAINED, "--concepts", "6", "--no-suggest-names"]


def train(reliance, path="w.safetensors"):
    save_file(shortcuts.network(reliance).state_dict(), path)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("project"))
        shortcuts.write(Path("photos")), Path("nets.py").write_text(MODEL), train(12)
        assert main(AUDIT) == 0
        Path("imported").unlink()
    return folder


@pytest.fixture(autouse=True)
def project(original, tmp_path, monkeypatch):
    """A copy whose audit still names the original's files."""
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "project"))


def test_the_biased_model_fails_and_a_sound_one_passes(capsys):
    assert main(["check", "audit.audit", *OWN, "--json", "a.json"]) == 1
    result = json.loads(Path("a.json").read_text())
    assert not result["passed"]
    assert [row["result"] for row in result["suspects"]] == ["failed"]
    assert "64 × 64 px" in (said := capsys.readouterr().out)
    assert "Failed: the model relies on suspect 0" in said
    train(0, "new.safetensors")
    assert main(["check", "audit.audit", *OWN, "--weights", "new.safetensors"]) == 0
    shortcuts.write(Path("few"), 8, 0)
    on_few = ["check", "audit.audit", *OWN, "--weights", "new.safetensors", "--images", "few"]
    assert main(on_few) == 2
    shortcuts.write(Path("some"), 11, 0)
    on_few[-1] = "some"
    assert (main(on_few), main([*on_few, "--strict"])) == (3, 1)
    assert "Undecided" in capsys.readouterr().out
    for trouble in [["--weights", "none.pt"], ["--suspects", "99"], ["--json", "audit.audit"], ["--fingerprint", "0"]]:
        assert main(["check", "audit.audit", *OWN, *trouble]) == 2


def test_another_architecture_with_its_classes_in_another_order_costs_only_its_tests():
    audit, passes = tl.Audit.load("audit.audit", with_model=False), []
    for reliance in 12, 0:
        network = nn.Sequential(nn.Identity(), shortcuts.network(reliance))
        network[1][-1].weight.data = network[1][-1].weight.data.flip(0)
        model = shortcuts.split(network, shortcuts.NAMES[::-1])
        model.network.register_forward_hook(lambda _, inputs, __: passes.append(len(inputs[0])))
        assert audit.check(model).passed == (reliance == 0)
    assert sum(passes) <= 2 * (3 * 18 + 3 * 18 + 36)
    with pytest.raises(ValueError, match="No class of the model is called “green” and “red”|“red” and “green”"):
        audit.check(shortcuts.split(network, ["a", "b", "c"]))


@pytest.mark.parametrize("trouble", [["--weights", "none.pt"], ["--suspects", "99"], ["--no-such-option"]])
def test_a_check_that_could_not_run_withdraws_an_earlier_pass(trouble):
    train(0, "new.safetensors")
    command = ["check", "audit.audit", *OWN, "--weights", "new.safetensors", "--json", "a.json"]
    assert main(command) == 0
    assert json.loads(Path("a.json").read_text())["passed"] is True
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main([*command, *trouble]))
    assert json.loads(Path("a.json").read_text())["passed"] is False


def test_a_check_replaces_no_file_but_its_own_result():
    Path("notes.json").write_text("[1]")
    assert main(["check", "audit.audit", *OWN, "--json", "notes.json"]) == 2
    assert Path("notes.json").read_text() == "[1]"


def test_an_unclear_repair_exits_with_3_and_a_fallen_group_needs_force(capsys):
    command = ["repair", "audit.audit", "--suspects", "0", *OWN]
    for folder in "red", "green":
        for path in sorted(Path("photos", folder).iterdir())[24:]:
            path.unlink()
    assert main(AUDIT) == 0
    assert main([*command, "--method", "head"]) == 3
    assert "could not be tested" in capsys.readouterr().out
    Path("fixed.safetensors").unlink()
    spoiling = [*command, "--method", "tune", "--start", "blind.safetensors", "--epochs", "0"]
    blind = shortcuts.network()
    blind[0][0].weight.data[:3] = 1 / 3  # It sees brightness, and no colour.
    save_file(blind.state_dict(), "blind.safetensors")
    assert main(spoiling) in (1, 3)
    assert "No weights were written" in capsys.readouterr().out
    assert not Path("fixed.safetensors").exists()
    assert main([*spoiling, "--force"]) == 0
    assert Path("fixed.safetensors").exists()


def test_a_saved_file_imports_nothing_and_the_option_is_asked_for_again(capsys):
    for command, status in (["repair", "audit.audit", "--suspects", "0"], 1), (["check", "audit.audit"], 2):
        assert main(command) == status
        assert "nets.py:build" in capsys.readouterr().err
        assert not Path("imported").exists()
    assert main(["repair", "audit.audit", "--suspects", "0", *OWN]) == 0
    assert main(["check", "audit.audit", *OWN, "--weights", "fixed.safetensors"]) == 0


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("nets.py:build", "--size, --mean and --std"),
        ("nets.py:none", "AttributeError"),
        ("json:JSONDecoder", "return a torch"),
    ],
)
def test_a_function_that_gives_no_usable_model(model, message, capsys):
    assert main(["audit", "photos", "--model", model]) == 1
    assert message in capsys.readouterr().err


def test_a_function_of_a_package_may_return_a_loaded_model(capsys):
    assert main(["explain", "photos/red", "--model", "nets:loaded", "--concepts", "2"]) == 0
    assert "Preprocessing: your own, whose size" in Path("report.html").read_text(encoding="utf-8")


def test_a_project_moves_as_a_whole_or_in_parts(tmp_path, monkeypatch, capsys):
    assert main(AUDIT) == 0
    monkeypatch.chdir(tmp_path), Path("project").rename("moved")
    repair = [
        "repair",
        "moved/audit.audit",
        "--suspects",
        "0",
        "--model",
        "moved/nets.py:build",
        "--method",
        "tune",
        "--epochs",
        "0",
    ]
    assert main([*repair, "--force"]) == 0
    Path("moved/photos").rename("elsewhere"), Path("moved/w.safetensors").rename("v.safetensors")
    assert main([*repair, "--weights", "v.safetensors"]) == 1
    assert "--image-folder" in capsys.readouterr().err
    assert main([*repair, "--weights", "v.safetensors", "--image-folder", "elsewhere", "--force"]) == 0


def test_no_pictures_means_no_pixel_and_no_path(tmp_path, capsys):
    Path("photos/red/broken.png").write_bytes(b"x")
    assert main([*AUDIT, "--no-pictures"]) == 0
    for content in Path("audit.html").read_bytes(), Path("audit.audit").read_bytes():
        assert not any(
            each in content
            for each in [b"JFIF", b"IHDR", b"data:image", b".png", str(tmp_path).encode(), sys.executable.encode()]
        )
    given = ["audit.audit", *OWN, "--weights", "w.safetensors"]
    for command, status in (["check", *given], 2), (["repair", *given, "--suspects", "0"], 1):
        assert main(command) == status
        assert "needs its images again" in capsys.readouterr().err
    assert main(["repair", *given, "--suspects", "0", "--image-folder", "photos"]) == 0
    assert main(["check", *given, "--image-folder", "photos"]) == 1
    train(0)  # over the audited weights, which the check does not need
    assert main(["check", *given, "--image-folder", "photos"]) == 0


def test_against_needs_no_weights_and_is_checked_first(capsys, monkeypatch):
    assert main([*AUDIT, "--out", "old.html"]) == 0
    train(0)
    assert main([*AUDIT, "--against", "old.audit"]) == 0
    assert "The earlier model" in Path("audit.html").read_text(encoding="utf-8")
    before = Path("audit.audit").read_bytes()
    shortcuts.pictures(0, 1, seed=9)[0].save("photos/red/new.png")
    monkeypatch.setattr("trance_lib.auditing.fitting.scan_images", None)
    assert main([*AUDIT, "--against", "old.audit"]) == 1
    assert "new.png is not in the earlier" in capsys.readouterr().err
    assert Path("audit.audit").read_bytes() == before


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_ctrl_c_while_pytorch_is_imported():
    command = [sys.executable, "-X", "importtime", "-m", "trance_lib", *AUDIT]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(2, signal.default_int_handler)
    ) as process:
        next(line for line in process.stderr if "torch." in line)
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert process.returncode == 130
    assert "interrupted" in said
    assert "Traceback" not in said


def test_an_interrupted_scan_resumes(monkeypatch):
    from trance_lib.auditing.detect import scanning

    monkeypatch.setattr(scanning, "IMAGES_PER_JOB", 8)
    read, real = [], scanning._scan_jobs

    def failing_once(reading, jobs):
        for result in real(reading, jobs):
            read.append(result)
            if len(read) == 4:
                raise KeyboardInterrupt
            yield result

    monkeypatch.setattr(scanning, "_scan_jobs", failing_once)
    before = tl.Audit.load("audit.audit", with_model=False).findings
    assert (main(AUDIT), main(AUDIT), len(read)) == (130, 0, 6)
    assert not list(Path().glob(".*"))
    pd.testing.assert_frame_equal(tl.Audit.load("audit.audit", with_model=False).findings, before)
