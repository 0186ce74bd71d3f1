import pandas as pd

from trance_lib.experiments.published import with_uncentred_faith
from trance_lib.views import studies


def test_each_distortion_is_drawn_at_its_own_levels_from_the_clean_images():
    steps = [("none", 0, 0.9), ("noise", 0.5, 0.6), ("rotation", 90, 0.8)]
    table = pd.DataFrame(steps, columns=["kind", "level", "fidelity"])
    table = with_uncentred_faith(table.assign(coherence_uncentred=1.0, fidelity_constant=0.5))
    figure = studies.distortions(table, "a network")
    noise, rotation = ([line.get_xydata().tolist() for line in panel.lines] for panel in figure.axes)
    assert noise == [[[0, 95], [0.5, 80]], [[0, 90], [0.5, 60]], [[0, 50], [0.5, 50]]]
    assert rotation[1] == [[0, 90], [90, 80]]
