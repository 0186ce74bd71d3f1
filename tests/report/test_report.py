import re

import pytest
import toys

import trance_lib as tl
from trance_lib import bundled
from trance_lib.cli import main
from trance_lib.report import write_report

HOSTILE = "<script>$x_1$"


def report(model, folder, **options):
    write_report(model, folder, folder.parent / "r.html", n_concepts=4, say=lambda _: None, **options)
    return " ".join((folder.parent / "r.html").read_text(encoding="utf-8").split())


def test_the_command_writes_a_self_contained_page(tmp_path, capsys):
    (tmp_path / "few").mkdir()
    for path in tl.load_images(bundled.MONUMENTS).paths[12:16]:
        (tmp_path / "few" / path.name).write_bytes(path.read_bytes())
    assert main(["explain", str(tmp_path / "few"), "--target", "Palace", "--out", str(tmp_path / "r.html")]) == 0
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "Why “palace”?" in page and "resnet18.a1_in1k" in page and "4 images" in capsys.readouterr().out
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}


def test_the_target_is_the_commonest_prediction_and_scores_stand_beside_controls(tmp_path):
    model, folder = toys.colour_model(), toys.write_tiles(tmp_path / "photos", 40)
    totals = [toys.TRANSFORM(image).mean((1, 2)) for image in toys.tiles(40)]
    winners = [max(range(3), key=[6 * r - 2 * b, 6 * g, 6 * b].__getitem__) for r, g, b in totals]
    best, page = max(range(3), key=winners.count), report(model, folder)
    assert (
        f"“{toys.NAMES[best]}” is the class that the model predicts most often, for {winners.count(best)} of 40" in page
    )
    assert all(
        text in page for text in ("20 were held out", "<th>Faith", "constant mean", "random vectors", "explained worst")
    )


@pytest.mark.parametrize(
    ("count", "said"), [(5, "every score is left out"), (16, "Coherence, Faith, R² and the intervals are left out")]
)
def test_with_few_images_it_says_which_scores_it_left_out(tmp_path, model, count, said):
    page = report(model, toys.write_tiles(tmp_path / "photos", count))
    assert said in page and "<th>Faith" not in page


def test_class_folders_get_a_section_each_and_names_stay_text(tmp_path):
    model = tl.load_model(toys.small_cnn(), transform=toys.TRANSFORM, class_names=[HOSTILE, "green", "blue"])
    for name, count in (HOSTILE, 4), ("Blue", 4), ("lonely", 1):
        toys.write_tiles(tmp_path / "photos" / name, count)
    (tmp_path / "photos" / "Blue" / "000.png").rename(tmp_path / "photos" / "Blue" / '"><img onerror=x>.png')
    page = report(model, tmp_path / "photos")
    assert re.findall("<h2>Why “(.*?)”", page) == ["&lt;script&gt;$x_1$", "blue"]
    assert "<script" not in page and "<img onerror" not in page and "single image: lonely" in page


def test_a_failure_leaves_the_old_report(tmp_path, model):
    folder = toys.write_tiles(tmp_path / "photos", 5)
    (folder / "cut.png").write_bytes((folder / "000.png").read_bytes()[:60])
    (tmp_path / "r.html").write_text("old")
    with pytest.raises(OSError, match="cut.png"):
        report(model, folder)
    assert (tmp_path / "r.html").read_text() == "old"
