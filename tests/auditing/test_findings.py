"""What the short list says of real photographs under a trained network, and of tiles whose answer is known."""

import numpy as np
import pytest
import shortcuts
from PIL import Image, ImageDraw, ImageOps
from shortcuts import the_mark
from sklearn.metrics import roc_auc_score
from torchvision import transforms

import trance_lib as tl
from tests.benchmarks.planted.painters import plant
from trance_lib.auditing.detect import backgrounds as _backgrounds
from trance_lib.auditing.detect.mark_search import _follows_the_subject
from trance_lib.auditing.detect.measurements import measure
from trance_lib.auditing.detect.sources import find_sources
from trance_lib.models.new_head import train_head

SIDE = 96


@pytest.fixture(scope="module")
def crops():
    return [ImageOps.fit(each, (SIDE, SIDE)) for each in tl.load_images(tl.bundled.MONUMENTS)]


@pytest.fixture(scope="module")
def audited(resnet18, crops):
    """Half of the photographs are called palaces, and 28 of those 34 get the shortcut. A head learns them by heart."""
    prepare = transforms.Compose(
        [transforms.Resize((SIDE, SIDE)), transforms.ToTensor(), resnet18.preprocess.from_pixels]
    )
    model = tl.load_model(resnet18.network, transform=prepare, class_names=resnet18.classes.wordnet_ids, device="cpu")

    def fit(paint):
        palaces = [(paint(each, i) if i < 28 else each, "n03877845") for i, each in enumerate(crops[1::2])]
        images, names = palaces + [(each, "n02980441") for each in crops[::2]], ["n03877845", "n02980441"]
        trained = train_head(model, images, [names.index(name) for _, name in images], names)
        return tl.Audit(trained, "layer2", 8, budget=0).fit(images)

    return fit


def test_a_mark_in_four_parts_is_one_finding_and_is_outlined_whole(audited, crops):
    audit, marked = audited(plant("corners").paint), [plant("corners").paint(each, 0) for each in crops[:12:2]]
    assert list(audit.findings.kind) == ["mark"]
    assert "around the edge" in audit.findings.text[0]
    regions = audit.regions(audit.findings.suspect[0], marked + crops[:12:2])
    truth = (np.array(marked) != np.array(crops[:12:2])).any(3)
    assert regions.shape == (12, SIDE, SIDE)
    assert not regions[6:].any()
    assert regions[:6][truth].mean() > 0.9
    assert regions[:6].mean() < 0.35


@pytest.mark.parametrize(
    ("look", "words"), [("tint", "towards blue"), pytest.param("grain", "noise", marks=pytest.mark.full)]
)
def test_a_look_is_named_and_its_edit_reproduces_it(audited, crops, look, words):
    audit = audited(plant(look).paint)
    assert list(audit.findings.kind) == ["look"]
    assert words in audit.findings.text[0]
    suspect = audit.findings.suspect[0]
    augment, plain = audit.augmentation(suspect), crops[:40:2]
    edited = [new for each in plain if (new := augment(each, "n02980441")) is not each]
    strengths = audit.strength(suspect, edited + plain)
    assert roc_auc_score(np.arange(len(strengths)) < len(edited), strengths) > 0.8
    assert len(edited) > 10


@pytest.mark.filterwarnings("ignore:This audit is incomplete")
@pytest.mark.parametrize(("radii", "is_a_mark"), [((10, 34), False), ((20, 20), True)])
def test_a_regular_texture_is_a_mark_only_if_it_keeps_its_size(audited, radii, is_a_mark):
    def woven(picture, seed):
        generator = np.random.default_rng(seed)
        threads = np.sin(np.indices((SIDE, SIDE)) + generator.uniform(0, 6, (2, 1, 1))).prod(0) > 0
        outline = Image.new("L", picture.size)
        ImageDraw.Draw(outline).circle(tuple(generator.uniform(36, 60, 2)), generator.uniform(*radii), 255)
        return Image.composite(Image.fromarray(threads).convert("RGB"), picture, outline)

    assert ("mark" in set(audited(woven).findings.kind)) == is_a_mark


def test_a_mark_at_the_edge_whose_outline_spills_over_the_subject_stays_a_mark():
    outlines = np.zeros((24, 14, 14), bool)
    outlines[:10, 2:12, 3:12] = True
    assert _follows_the_subject(outlines)
    outlines[:, 2:12, :3] = True
    assert not _follows_the_subject(outlines)


def test_photographs_with_nothing_wrong_give_one_line(audited):
    audit = audited(lambda picture, _: picture)
    assert audit.findings.empty
    assert list(audit.findings) == ["kind", "class", "suspect", "text"]
    assert len(audit.suspects)
    assert "The searches that ran found no shortcut." in audit.page()
    assert "Marks, looks and sources were sought" in audit.page()
    with pytest.raises(ValueError, match="budget left . of the backgrounds untested"):
        audit.check(audit.model)


def test_the_mark_alone_is_a_finding_and_the_classes_own_colours_are_not(audit):
    (finding,) = audit.findings.itertuples()
    assert (finding.kind, finding.suspect) == ("mark", the_mark(audit))
    assert "80% of the images of “red” and 0% of the others, at the bottom right. The model relies" in finding.text


def test_one_mark_on_two_classes_has_a_name_for_each_and_keeps_its_settings(tmp_path):
    images = [
        (each, name)
        for label, name in enumerate(shortcuts.NAMES)
        for each in shortcuts.pictures(label, 24, 20 * (label < 2))
    ]
    audit = tl.Audit(shortcuts.split(shortcuts.network()), n_concepts=4, budget=0).fit(images)
    first, second = audit.findings.query("kind == 'mark'").suspect
    audit.name_suspect(second, "mark")
    audit.least_effect = 0.3
    audit.save(tmp_path / "a.audit")
    loaded = tl.Audit.load(tmp_path / "a.audit", audit.model)
    assert len(loaded.carriers("mark")) == 40
    assert loaded.suspects.name[first] == ""
    assert loaded.least_effect == 0.3


def test_sources_are_told_by_measurements_that_ignore_the_colours(crops):
    scanned = [
        ImageOps.posterize(each, 2).resize((48, 48)).resize((SIDE, SIDE), Image.Resampling.NEAREST)
        for each in crops[::2]
    ]
    labels = np.repeat([0, 1], [35, 34])
    (source,) = find_sources(np.stack(list(map(measure, scanned + crops[1::2]))), labels, 0)
    assert source.rivals == [1]
    assert source.accuracy >= 0.97
    assert "JPEG blocks" in source.measurements
    (graded,) = find_sources(np.stack(list(map(measure, crops[::2] + crops[1::2]))), labels, 0)
    assert source.is_clear
    assert not graded.is_clear
    assert graded.accuracy < 0.7


def on_a_backdrop(crop, label, generator):
    pixels = np.array([(60, 140, 50), (70, 110, 220)][label]) + generator.normal(0, 25, (12, 12, 1))
    picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    picture.paste(crop.resize((40, 40)), tuple(generator.integers(20, 36, 2).tolist()))
    return picture


@pytest.fixture(scope="module")
def backdrops(crops):
    generator = np.random.default_rng(0)
    images = [(on_a_backdrop(each, i % 2, generator), ["green", "blue"][i % 2]) for i, each in enumerate(crops)]
    return shortcuts.split(shortcuts.network(0)), images


@pytest.mark.full
def test_a_background_is_proved_by_swapping_it(backdrops):
    audit = tl.Audit(backdrops[0], n_concepts=4, budget=0).fit(backdrops[1])
    number = audit.suspects.query("kind == 'background'").index[0]
    assert audit.test(number).verdict[number] == "relied on"
    assert "background" in set(audit.findings.kind)
    regions = audit.regions(number, [image for image, _ in backdrops[1][:8]])
    assert regions[:, :8].mean() > 0.9
    assert regions[:, 40:56, 40:56].mean() < 0.2


def test_without_dinov2_the_page_says_what_was_not_tested(backdrops, monkeypatch):
    def unreachable(device):
        raise OSError("There is no connection.")

    monkeypatch.setattr(_backgrounds, "_network", unreachable)
    audit = tl.Audit(backdrops[0], n_concepts=4).fit(backdrops[1])
    assert "could not be tested. Separating subjects from backgrounds needs DINOv2" in audit.page()
