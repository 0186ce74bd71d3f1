import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import toys
from matplotlib.text import Text
from PIL import Image

import trance_lib as tl
from trance_lib.views.lettering import wrapped
from trance_lib.views.pictures import bessel_overlay


def test_the_overlay_is_red_on_the_peak_and_grey_elsewhere():
    strength = np.zeros((2, 4))
    strength[0, 3] = 7
    drawn = bessel_overlay(np.full((20, 40, 3), 255, np.uint8), strength)
    np.testing.assert_allclose(drawn[2, 38], 0.4 + 0.6 * np.array([255, 26, 13]) / 255, atol=0.01)
    np.testing.assert_allclose(drawn[18, 2], [0.4 + 0.6 * 48 / 255] * 3, atol=0.01)


def test_a_class_name_is_drawn_as_text(fit):
    name = r"$\frac{$ <b>_"
    model = tl.load_model(toys.small_cnn(), transform=toys.TRANSFORM, class_names=[name, "b", "c"])
    figure = tl.Explainer(model, "ice-pca", 2).fit(fit, 0).explain(fit[0]).plot()
    figure.savefig(io.BytesIO())  # as mathematics, the name would not parse
    assert name in figure.axes[0].get_title()


def test_numerical_code_imports_no_drawing_or_notebook_library():
    heavy = "{'matplotlib', 'ipywidgets', 'papermill'}"
    code = (
        f"import sys, trance_lib.metrics.evaluation, trance_lib.study.plan; sys.exit(bool({heavy} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_gallery_ranks_by_size_and_shows_close_ups_unless_asked_for_heat_maps():
    explainer = tl.Explainer(toys.colour_model(), "sparse", 3).fit(toys.tiles(30), "red", versus="blue")
    red, _, blue = explainer.concept_vectors[:, ::4].argmax(0)
    figure = explainer.plot(top=2)
    assert {axes.get_ylabel().split("\n")[0] for axes in figure.axes[::5]} == {f"concept {red}", f"concept {blue}"}
    unpainted, painted = (np.asarray(f.axes[0].images[0].get_array()) for f in (figure, explainer.plot(view="bessel")))
    assert np.median(unpainted.min(2)) == 0 < np.median(painted.min(2))  # every tile is one pure colour


def test_an_explanation_says_what_the_network_predicts():
    explainer = tl.Explainer(toys.colour_model(), "sparse", 3).fit(toys.tiles(30), "red")
    result = explainer.explain(Image.new("RGB", (32, 32), "lime"))
    assert (result.predicted, result.probability) == ("green", pytest.approx(1 / (1 + 2 * np.exp(-6)), abs=1e-3))
    assert result.plot().axes[0].get_title() == "What speaks for “red”?"
    assert any("says “green”" in text.get_text() for text in result.plot().findobj(Text))


def test_a_gap_shows_in_the_figure(model, fit):
    result = tl.Explainer(model, "sparse", 2).fit(fit, 0).explain(fit[0])
    assert "+7.25" in [text.get_text() for text in replace(result, gap=7.25).plot().findobj(Text)]


def test_names_break_between_words():
    assert wrapped("a photographer's long-exposure watermark", 12) == "a\nphotographer's\nlong-exposure\nwatermark"


@pytest.mark.filterwarnings("error:Glyph", "ignore:No installed font")
@pytest.mark.parametrize("name", ["купол", "教会の尖塔", "𝔡𝔬𝔪𝔢 ⌓"])
def test_no_letter_is_drawn_as_a_box(model, fit, name):
    explainer = tl.Explainer(model, "sparse", 2).fit(fit, 0)
    explainer.name_concept(0, name)
    figure = explainer.plot([0])
    figure.savefig(io.BytesIO())
    assert name in figure.axes[0].get_ylabel() or "\\u" in figure.axes[0].get_ylabel()
