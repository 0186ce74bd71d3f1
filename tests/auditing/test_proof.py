from dataclasses import replace

import numpy as np
import pytest
import shortcuts
import torch
from scipy import stats
from shortcuts import the_mark

import trance_lib as tl
from trance_lib.auditing.detect.scanning import add_concepts
from trance_lib.auditing.fitting import add_suspect
from trance_lib.auditing.intervene import proof as _proof
from trance_lib.auditing.intervene import regions
from trance_lib.auditing.intervene.pixel_tests import EditResult, PixelTest, interval
from trance_lib.images.inpainting import inpaint


@pytest.fixture(scope="module")
def innocent(photos):
    return tl.Audit(shortcuts.split(shortcuts.network(reliance=0)), n_concepts=6).fit(photos)


def test_a_model_that_reads_the_mark_relies_on_it(audit):
    row = audit.suspects.loc[the_mark(audit)]
    assert row.verdict == "relied on"
    assert row.paste_low > 0.5
    assert (row.accuracy_before_pasting, row.accuracy_pasted) == (1, 0)
    assert audit.plot_test(the_mark(audit)).axes
    assert audit.plot().axes
    assert audit.plot_overview().axes


def test_a_model_that_ignores_it_is_not_accused_though_it_ranks_as_high(innocent, audit):
    row = innocent.suspects.loc[the_mark(innocent)]
    assert row["rank"] == audit.suspects["rank"][the_mark(audit)]
    assert row.verdict != "relied on"
    assert abs(row.paste) < 0.02
    assert row.accuracy_pasted == 1


def test_the_budget_bounds_the_passes_and_can_be_passed_on_request(photos):
    audit = tl.Audit(shortcuts.split(shortcuts.network()), n_concepts=6, budget=0).fit(photos)
    assert set(audit.suspects.verdict) == {"not tested"}
    assert "budget" in audit.suspects.note[the_mark(audit)]
    seen = []
    audit.model.network.register_forward_hook(lambda _module, inputs, _output: seen.append(len(inputs[0])))
    assert list(audit.test(the_mark(audit)).verdict) == ["relied on"]
    assert 0 < sum(seen) <= audit.result.suspects[the_mark(audit)].test.n_passes <= _proof.passes_for(60)


def change(effect, spread=0.0, n=40):
    return EditResult(
        np.arange(n), effect + spread * np.resize([1, -1], n), np.zeros(n), np.zeros(n), np.zeros((n, 1)), []
    )


@pytest.mark.parametrize(
    ("hide", "paste", "verdict"),
    [
        (change(-0.3), change(0), "relied on"),
        (None, change(0.3), "relied on"),
        (change(0), change(0.01), "not relied on"),
        (change(0, n=10), change(0, n=10), "inconclusive"),
        (change(0), None, "inconclusive"),
        (change(0.3), change(-0.3), "relied on"),
        (change(0), change(0.1, spread=0.3), "inconclusive"),
        (change(0), replace(change(0), unedited=np.full(40, -0.3)), "inconclusive"),
        (change(0), replace(change(0.3), unedited=np.full(40, 0.3)), "not relied on"),
        (replace(change(0), unedited=np.full(40, 0.3)), change(0), "not relied on"),
        (None, None, "not tested"),
    ],
)
def test_a_verdict_needs_a_whole_interval(hide, paste, verdict):
    assert PixelTest(hide, paste).verdict(0.05) == verdict


def test_the_interval_is_students_and_a_little_wider():
    values = np.random.default_rng(0).normal(0.2, 0.3, 400)
    low, high = stats.ttest_1samp(values, 0).confidence_interval(0.975)
    ours = interval(values)
    assert ours.low < low < high < ours.high
    assert (ours.low, ours.high) == pytest.approx((low, high), abs=1e-3)


@pytest.mark.parametrize("n_donors", [4, 16])
def test_the_interval_covers_though_images_share_their_donors(n_donors):
    generator, donors = np.random.default_rng(0), np.arange(40) % n_donors
    draws = [0.2 + generator.normal(0, 0.2, n_donors)[donors] + generator.normal(0, 0.1, 40) for _ in range(400)]
    covered = [np.mean([(i := interval(each, given)).low < 0.2 < i.high for each in draws]) for given in (donors, None)]
    assert covered[0] >= 0.955
    assert covered[1] < 0.92


@pytest.mark.parametrize("effect", [-0.05, 0.05])
def test_at_the_least_effect_a_test_that_may_stop_early_errs_about_one_time_in_twenty(effect):
    generator = np.random.default_rng(0)
    verdicts = []
    for _ in range(300):
        differences = generator.normal(effect, 0.15, 320)
        for n in 20, 40, 80, 160, 320:
            seen = replace(change(0, n=n), edited=differences[:n])
            if seen.is_decided(0.05, is_hiding=False):
                break
        verdicts.append(PixelTest(paste=seen, can_hide=False).verdict(0.05))
    assert verdicts.count("not relied on") <= 21
    assert verdicts.count("relied on") <= 12


def test_an_unsure_model_is_judged_by_its_answers():
    flipped = replace(change(0.02), flips=np.resize([1.0, 0], 40))
    assert PixelTest(change(0), flipped).verdict(0.05) == "relied on"
    assert PixelTest(change(0), replace(flipped, flips=np.zeros(40))).verdict(0.05) == "not relied on"


def test_an_edit_that_left_the_mark_readable_clears_nothing():
    test = PixelTest(replace(change(0), success_rate=0.2), change(0))
    assert test.verdict(0.05) == "inconclusive"
    assert "often failed" in test.explained_note(0.05)


def test_the_images_that_are_said_to_settle_a_test_do():
    needed = change(0, n=10).smaller_contrast.images_to_settle(0.05)
    assert f"about {needed} held-out" in PixelTest(change(0), change(0, n=10)).explained_note(0.05)
    assert PixelTest(change(0), change(0, n=needed)).verdict(0.05) == "not relied on"


def test_the_effect_that_is_shown_is_the_one_that_left_the_test_undecided():
    """The edit matches its control, but both move the model away from its answer for the unedited image."""
    like_control = change(0, n=60)
    paste = replace(like_control, unedited=like_control.edited - 0.2, unedited_flips=np.zeros(60))
    test = PixelTest(paste=paste, can_hide=False)
    assert test.verdict(0.05) == "inconclusive"
    assert test.deciding_contrast(paste, 0.05).effect().mean == pytest.approx(0.2)


def test_hiding_changes_the_region_alone_even_where_the_map_is_negative():
    inputs, maps = torch.full((1, 3, 64, 48), 0.3), torch.zeros(1, 1, 8, 6)
    inputs[..., 8:16, 8:16], maps[..., 1, 1] = 1, 5
    region = regions.part_regions([maps], [], inputs.shape[2:])
    torch.testing.assert_close(inpaint(inputs, region), torch.full_like(inputs, 0.3))
    assert region.sum() < 300
    assert torch.equal(regions.part_regions([maps - 9], [], inputs.shape[2:]), region)


def test_two_models_are_set_side_by_side(audit, photos):
    apart = shortcuts.labelled(50, 40, seed=3)
    first, second = (
        tl.Audit(model, n_concepts=6, least_effect=0.1).fit(photos, apart)
        for model in (audit.model, shortcuts.split(shortcuts.network(0)))
    )
    comparison = first.compare(second)
    row = comparison.table.iloc[0]
    assert (row["first"], row["second"], row["only"]) == (the_mark(first), the_mark(second), "first")
    assert "second" not in set(comparison.table["only"])
    assert comparison.plot().axes
    assert "only the earlier model relies on it" in second.page(against=first)
    with pytest.raises(ValueError, match="same images"):
        first.compare(audit)
    second.result.scan.data.digests[3] = "another picture"
    with pytest.raises(ValueError, match="is another picture in the one audit"):
        first.compare(second)


@pytest.mark.parametrize("counter_examples", [None, shortcuts.pictures(2, 8, seed=9)])
def test_a_concept_of_ones_own_gets_carriers_a_test_and_a_repair(counter_examples):
    audit = tl.Audit(shortcuts.split(shortcuts.network()), n_concepts=1, budget=0).fit(shortcuts.labelled(60, 12))
    number = audit.add_concept("white square", shortcuts.pictures(2, 6, marked=6, seed=8), counter_examples)
    row = audit.suspects.loc[number]
    assert (row["class"], row["name"], row.verdict, row.tcav) == ("red", "white square", "relied on", 1)
    assert row.tcav_p_value < 0.01
    assert sorted(audit.carriers("white square").index) == list(range(12))
    assert audit.repair("white square").worst_group.after > 0.85


def test_examples_that_share_nothing_are_refused(photos):
    audit = tl.Audit(shortcuts.split(shortcuts.network()), n_concepts=2, budget=0).fit(shortcuts.labelled(20, 0))
    with pytest.raises(ValueError, match="only weakly"):
        audit.add_concept("nothing", [image for image, _ in shortcuts.labelled(8, 0, seed=4)])
    with pytest.raises(ValueError, match="Give 4 to 200 different examples"):
        audit.add_concept("nothing", shortcuts.pictures(0, 2))


def test_mistakes_are_traced_to_the_mark():
    model, red = shortcuts.split(shortcuts.network()), [(each, "red") for each in shortcuts.pictures(0, 30)]
    audit = tl.Audit(model, n_concepts=6, budget=0).fit(
        red + [(each, "green") for each in shortcuts.pictures(1, 60, 25)]
    )
    first = audit.mistakes.iloc[0]
    assert tuple(first[["class", "taken_for", "group", "accuracy", "other_accuracy"]]) == ("green", "red", "with", 0, 1)
    assert first.confirmed
    assert first.images + first.other_images == 18
    assert audit.plot_mistakes().axes
    assert all(np.asarray(each.close_up()).min(2).max() > 240 for each in audit.result.mistakes[0].gallery.examples)


def test_an_edit_of_ones_own_is_proved_like_any_other():
    def square(picture):
        picture.paste("white", (0, 0, 8, 8))
        return picture

    audit = tl.Audit(shortcuts.split(shortcuts.network()), n_concepts=2, budget=0).fit(shortcuts.labelled(40, 0))
    row = audit.test(audit.add_edit("square", square, "red")).iloc[0]
    assert (row.verdict, row.accuracy_pasted) == ("relied on", 0)
    assert "“square”" in audit.findings.text[0]
    for edit, message in (
        (lambda picture: picture, "changes nothing"),
        (lambda picture: None, "returns one of the same"),
    ):
        with pytest.raises(ValueError, match=message):
            audit.add_edit("wrong", edit)


def test_an_audit_with_one_mark_twice_is_matched_with_itself_row_by_row(photos):
    audit = tl.Audit(shortcuts.split(shortcuts.network()), n_concepts=6, budget=0).fit(photos)
    result = audit.result
    mark = result.suspects[the_mark(audit)]
    (concept,) = add_concepts(result.scan, result.reader, [result.scan.detector(mark.concept)])
    add_suspect(result, replace(mark, concept=concept))
    table = audit.compare(audit).table
    assert len(result.suspects) - 1 in set(table["first"])
    assert table["first"].equals(table["second"])
