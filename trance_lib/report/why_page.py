"""The page of `trance why`: the trace of one picture."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from torch.nn import functional as F

from ..images import ImageSet
from ..models import SplitModel, stream
from ..models.preprocessing import visible_box
from ..utils.messages import counted
from ..views.traces import close_ups_of, outlined_parts
from . import why_words
from .paths import PagePaths
from .rendering import render

if TYPE_CHECKING:
    from ..graph import Trace

MAX_COMPARED_EXAMPLES = 39
MAX_P_VALUE = 0.05  # at which a picture counts as unlike the examples
MIN_SEEN_SHARE = 0.7  # If the model sees less of the original's area, the page shows the original too.
MIN_SHARE_ON_FINDING = 0.5  # of a part's sharp map
MIN_GOOD_AGREEMENT = 0.5  # This allows effects that are three times too large or too small.
ORIGINAL_SIDE = 320


class Examples(NamedTuple):
    """The images in which the concepts were found."""

    description: str
    fit: bool | None  # whether the picture is like them. None if they are too few to tell.
    left_out: list[str]


class KnownFinding(NamedTuple):
    """A finding of an audit that this picture has."""

    title: str
    description: str
    region: np.ndarray | None  # over the network's input. None if it covers the whole picture.


def why_page(
    model: SplitModel,
    trace: "Trace",
    image: ImageSet,
    examples: Examples,
    paths: PagePaths,
    findings: Sequence[KnownFinding] = (),
) -> str:
    """`image` holds the one picture."""
    nodes = {node.key: node for layer in trace.layers for node in layer}
    causes = {
        key: [(nodes[edge.source], edge.weight) for edge in trace.edge_list if edge.target == key] for key in nodes
    }
    path = image.paths[0]
    return render(
        "why.html",
        paths,
        model=model,
        name=path.name if path else "the picture",
        trace=trace,
        answer=why_words.answer(trace),
        notes=notes(trace, examples, findings),
        original=_original_if_cropped(model, image),
        parts=list(zip(trace.layers[0], trace.hidden_parts)),
        part_result=why_words.part_result,
        outlined_parts=outlined_parts,
        causes=causes,
        examples=examples,
        left_out=examples.left_out,
        close_ups_of=close_ups_of,
    )


def notes(trace: "Trace", examples: Examples, findings: Sequence[KnownFinding]) -> list[str]:
    """What else the reader must know at once."""
    sentences = []
    for finding in findings:
        parts = [str(number) for number, node in enumerate(trace.layers[0], 1) if _lies_on(node.sharp, finding.region)]
        if not parts:
            subject = "This picture has"
        else:
            subject = f"Part {parts[0]} is" if len(parts) == 1 else f"Parts {' and '.join(parts)} are"
        sentences.append(f"{subject} the audit's {finding.title}: {finding.description}")
    if trace.agreement < MIN_GOOD_AGREEMENT:
        sentences.append(
            "The effects are rough estimates. Really removing the parts inside the network moves the margin by other "
            f"amounts (agreement {trace.agreement:.2f} of 1)."
        )
    if examples.fit is False:
        sentences.append(
            f"This picture is unlike the examples ({examples.description}), so their close-ups say little about its "
            "parts. Run again with --examples of its own kind."
        )
    return sentences


def describe_examples(
    model: SplitModel, image: ImageSet, examples: ImageSet, source: str, left_out: list[str]
) -> Examples:
    """A conformal test: is the picture further from its nearest example than the examples are from theirs?"""
    sample = examples[np.random.default_rng(0).permutation(len(examples))[:MAX_COMPARED_EXAMPLES]].distinct()
    description = f"{counted(len(examples) - len(left_out), 'image')} from {source}"
    features = np.concatenate([_features(model, image), _features(model, sample)])
    if 1 / len(features) > MAX_P_VALUE:
        return Examples(description, None, left_out)
    cosines = features @ features[1:].T
    np.fill_diagonal(cosines[1:], -1)
    nearest = cosines.max(1)
    p_value = np.mean(nearest <= nearest[0])
    return Examples(description, bool(p_value > MAX_P_VALUE), left_out)


def _features(model: SplitModel, images: ImageSet) -> np.ndarray:
    batches = stream(model, images, unreadable={}, with_pictures=True)
    return np.concatenate([F.normalize(batch.maps.mean((2, 3))).cpu().numpy() for batch in batches])


def _lies_on(sharp: np.ndarray, region: np.ndarray | None) -> bool:
    return region is not None and bool((sharp * region).sum() > MIN_SHARE_ON_FINDING * sharp.sum())


def _original_if_cropped(model: SplitModel, image: ImageSet) -> Image.Image | None:
    """The original, with a frame around what the model sees."""
    original = image.sources[0].read(ORIGINAL_SIDE)
    if not isinstance(original, Image.Image):
        return None
    box = visible_box(model.preprocess, original.size)
    if box is None:
        return None
    left, top, right, bottom = np.clip(box, 0, original.size * 2).tolist()
    if (right - left) * (bottom - top) >= MIN_SEEN_SHARE * original.width * original.height:
        return None
    framed = original.convert("RGB")
    width = max(framed.width // 100, 1)
    ImageDraw.Draw(framed).rectangle((left, top, right, bottom), outline="black", width=2 * width)
    ImageDraw.Draw(framed).rectangle((left, top, right, bottom), outline="white", width=width)
    return framed
