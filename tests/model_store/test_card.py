"""The model card, as Hugging Face's parser and a Markdown renderer read it."""

import html
from datetime import UTC, datetime

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from fedrnc.cli.models import listing
from fedrnc.learning.backbones import hub
from fedrnc.model_store.card import render_card
from fedrnc.protocol.models import Backbone, Contribution, Figure, ModelInfo

NAMES = ["a|b", "<img src=x>", "[x](http://y.z)", "*_a_*", "`c`", "&amp;", "a\\", "# h"]
NAMES += ["---", "1. x", "$x$", "~~s~~", "![i](j)", "ç 狼", "k: v", "{{ t }}"]
INFO = ModelInfo(
    number=3,
    made=datetime(2027, 1, 2, 3, 4, tzinfo=UTC),
    classes=NAMES,
    backbone=Backbone(
        name="facebook/dinov2-small",
        pretrained=True,
        frozen=True,
        revision="a" * 40,
        licence="apache-2.0",
    ),
    sites={"<b>north|": Contribution(images=512, classes=2)},
    rounded=True,
    figure=Figure(accuracy=81.25, interval=(75, 86)),
    class_figures={"a|b": Figure(accuracy=40, images=9)},
    protection="secure sums",
    reason="one\n---\ntwo",
)


def test_hugging_face_reads_the_header():
    data = ModelCard(render_card(INFO)).data
    assert (data.base_model, data.pipeline_tag) == (
        "facebook/dinov2-small",
        "image-classification",
    )
    [result] = data.eval_results
    assert (result.metric_type, result.metric_value) == ("balanced_accuracy", 0.8125)
    odd = INFO.backbone.model_copy(update={"name": "a/b\n---\nlicense: mit"})
    bare = INFO.model_copy(update={"figure": None, "backbone": odd})
    assert {*ModelCard(render_card(bare)).data.to_dict()} == {
        "library_name",
        "pipeline_tag",
        "tags",
    }


def test_names_stay_text():
    page = MarkdownIt("js-default", {"html": True}).render(
        ModelCard(render_card(INFO)).text
    )
    for name in (*NAMES, *INFO.sites):
        assert f"<td>{html.escape(name, quote=False)}</td>" in page
    assert (page.count("<a "), page.count("<h1>"), page.count("<h2>")) == (1, 1, 6)
    assert not any(f"<{tag}" in page for tag in ("img", "em", "s>", "b>", "hr", "ol"))
    for fact in ("at most 512", "75.0% to 86.0%", "licence is apache-2.0", "on a|b."):
        assert fact in page


def test_a_run_has_its_card_with_its_figures(trained_farm):
    folder, result, _ = trained_farm
    card = ModelCard.load(folder / "run/model.card.md")
    [found] = card.data.eval_results
    assert found.metric_value == pytest.approx(result["accuracy"] / 100, abs=1e-4)
    assert "| north | 52 | 2 |" in card.text and result["protection"] in card.text
    assert f"as they stand, it is {result['basis']['agreement']:.1f}%" in card.text
    assert str(folder) not in card.content
    [model] = listing(folder / "run/sites/north")["models"]
    assert {figure["images"] for figure in model["class_figures"].values()} == {None}


@pytest.mark.parametrize(
    ("header", "licence"),
    [
        ("license: mit", "mit"),
        ("license: other\nlicense_name: own-terms", "own-terms"),
        ("license: [mit, cc0-1.0]", "mit, cc0-1.0"),
        ("license: [", None),
        ("- a list", None),
    ],
)
def test_the_licence_comes_from_the_backbones_own_card(tmp_path, header, licence):
    assert hub.licence_of(str(tmp_path), None) is None
    (tmp_path / "README.md").write_text(f"---\n{header}\n---\n")
    assert hub.licence_of(str(tmp_path), None) == licence
