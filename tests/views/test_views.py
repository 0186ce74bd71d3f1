import io
import subprocess
import sys

import numpy as np
import toys

import trance_lib as tl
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
