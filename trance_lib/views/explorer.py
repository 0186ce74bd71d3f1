"""The explorer: one image's concepts, to switch off and to name."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets
import numpy as np

from ..images import load_images, open_image
from ..models.activations import Activations, Images, extract
from ..models.probabilities import log_probabilities
from .concepts import example_pictures
from .pictures import as_jpeg, bessel_overlay
from .style import BLUE, GREY, RED

if TYPE_CHECKING:
    from ..explainer import Explainer
    from ..explanation import Explanation

MAX_UPLOAD_BYTES = 10_000_000  # the default limit of Jupyter's server on one message


class Explorer(widgets.VBox):
    """The network runs once for each image chosen. A switch runs only the head."""

    def __init__(self, explainer: Explainer, images: Images | None = None) -> None:
        self.explainer, self.switched_off = explainer, set[int]()
        self._sources = _sources(images)
        self._seen: dict[int, tuple[Activations, Any, Explanation]] = {}
        self._rows: list[widgets.Widget] = []

        self.choice = widgets.Dropdown(options=self._options(), description="Image")
        self.upload = widgets.FileUpload(accept="image/*", tooltip=f"Up to {MAX_UPLOAD_BYTES // 10**6} MB")
        count = len(explainer.galleries)
        self.shown = widgets.IntSlider(min(6, count), 1, count, description="Concepts", continuous_update=False)
        self.path = widgets.Text("explainer.trance", description="File")
        self.save = widgets.Button(description="Save with names")
        self.message, self.prediction, self.concepts = widgets.HTML(), widgets.HTML(), widgets.VBox()
        self.picture = widgets.Image(format="jpeg", layout={"display": "none", "margin": "0 20px 8px 0"})
        wrapping = {"flex_flow": "row wrap", "align_items": "flex-start"}
        bars = [self.choice, self.upload, self.shown], [self.picture, self.prediction], [self.path, self.save]
        top, middle, bottom = (widgets.HBox(bar, layout=wrapping) for bar in bars)
        legend = widgets.HTML("Each row shows a concept in this image, and then its prototypes.")
        super().__init__([top, self.message, middle, legend, self.concepts, bottom])

        self.choice.observe(self._guarded(self._show_image), "value")
        self.shown.observe(self._guarded(self._list_concepts), "value")
        self.upload.observe(self._guarded(self._add_upload), "value")
        self.save.on_click(self._guarded(self._save))
        if self._sources:
            self._guarded(self._show_image)(None)
        else:
            self.message.value = "Upload an image to begin."

    def _guarded(self, action: Callable[[], None]) -> Callable[[Any], None]:
        """Jupyter hides a callback's exception in its log."""

        def callback(_event: Any) -> None:
            self.message.value = ""
            try:
                action()
            except Exception as error:
                self.message.value = f'<p role="alert" style="color:{RED}">{escape(str(error))}</p>'

        return callback

    def _options(self) -> list[tuple[str, int]]:
        return [(name, i) for i, (name, _) in enumerate(self._sources)]

    def _add_upload(self) -> None:
        for file in self.upload.value:
            self._sources.append((file["name"], open_image(io.BytesIO(file["content"]), file["name"])))
            with self.choice.hold_trait_notifications():
                self.choice.options = self._options()
            self.choice.value = len(self._sources) - 1

    def _show_image(self) -> None:
        index = self.choice.value
        if index is None:
            return
        self.picture.layout.display, self.prediction.value, self.concepts.children = "none", "", []
        if index not in self._seen:
            image = extract(self.explainer.model, self._sources[index][1])
            self._seen[index] = image, self.explainer.bottleneck.encode(image), self.explainer.explain(image)
        self.picture.value, self.picture.layout.display = as_jpeg(self._seen[index][2].picture, 200), None
        self.switched_off.clear()
        self._list_concepts()

    def _list_concepts(self) -> None:
        if self.choice.value not in self._seen:
            return
        result = self._seen[self.choice.value][2]
        self.switched_off &= set(result.ranking[: self.shown.value].tolist())
        old, self._rows = self._rows, []
        self.concepts.children = [self._row(result, int(concept)) for concept in result.ranking[: self.shown.value]]
        for widget in old:
            widget.close()
        self._predict()

    def _row(self, result: Explanation, concept: int) -> widgets.Widget:
        gallery, value = result.galleries[concept], result.contributions[concept]
        on = concept not in self.switched_off
        switch = widgets.Checkbox(on, description=f"concept {concept}", indent=False, layout={"width": "150px"})
        name = widgets.Text(gallery.name, placeholder="name it", layout={"width": "150px"})
        share = widgets.HTML(f'<b style="color:{RED if value > 0 else BLUE}">{value:+.2f}</b> to the logit')
        switch.observe(self._guarded(partial(self._switch, concept, switch)), "value")
        name.observe(self._guarded(lambda: self.explainer.name_concept(concept, name.value)), "value")
        here = bessel_overlay(result.picture, result.maps[concept], gallery.ceiling)
        pictures = [
            picture for picture in [here, *example_pictures(gallery.prototypes, gallery)] if picture is not None
        ]
        tiles = [widgets.Image(value=as_jpeg(picture, 96), format="jpeg") for picture in pictures]
        tiles[0].layout.margin = "2px 16px 2px 2px"
        controls = widgets.VBox([switch, name, share])
        row = widgets.HBox([controls, *tiles], layout={"flex_flow": "row wrap", "align_items": "flex-start"})
        self._rows += [switch, name, share, *tiles, controls, row]
        return row

    def _switch(self, concept: int, switch: widgets.Checkbox) -> None:
        (self.switched_off.discard if switch.value else self.switched_off.add)(concept)
        self._predict()

    def _predict(self) -> None:
        image, codes, result = self._seen[self.choice.value]
        bottleneck, classes = self.explainer.bottleneck, self.explainer.model.classes
        logits = bottleneck.without(image, codes, sorted(self.switched_off))
        before, after = (log_probabilities(x)[0, -len(classes) :].exp().cpu().numpy() for x in (image.logits, logits))
        listed = dict.fromkeys([bottleneck.target, *np.argsort(-before)[:2], *np.argsort(-after)[:3]])
        bar = '<td><div style="width:{:.0f}px;height:12px;background:{}"></div></td></tr>'
        rows = "".join(
            f"<tr><td>{escape(classes.label(i))}</td><td align=right>{before[i]:.1%}</td>"
            f"<td align=right>→ {after[i]:.1%}</td>"
            + bar.format(140 * after[i], RED if i == bottleneck.target else GREY)
            for i in listed
        )
        self.prediction.value = (
            f'<p class="trance-logit">Logit of <b>{escape(result.label)}</b>: {result.logit:.2f} → '
            f"<b>{float(bottleneck.score(logits)):.2f}</b> with {len(self.switched_off)} switched off</p>"
            f'<table style="border-spacing:10px 0;border-collapse:separate;line-height:1.6">{rows}</table>'
        )

    def _save(self) -> None:
        self.explainer.save(self.path.value)
        self.message.value = f"Saved to {escape(self.path.value)}."


def _sources(images: Images | None) -> list[tuple[str, Any]]:
    if isinstance(images, Activations):
        return [(photo.name, images[i]) for i, photo in enumerate(images.photos)]
    found = load_images([] if images is None else images)
    return [(path.name, path) if path else (f"image {i}", found[i]) for i, path in enumerate(found.paths)]
