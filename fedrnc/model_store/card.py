"""A model card in Hugging Face's format: Markdown below a YAML header."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedrnc.base.names import abridged, natural, printable
from fedrnc.protocol.models import Backbone, Figure, ModelInfo
from fedrnc.storage import write_atomically

CARD = ".card.md"
HUB_NAME = r"[A-Za-z0-9][\w.-]*/\w[\w.-]*"
MARKUP = r"[\\`*_\[\]<>|#&~!$@]|:(?=\S)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?=\s|$)"
WEAK = 15  # points below the mean, from which a class is named under the limits


def card_beside(model: Path) -> Path:
    """Return the path of a model file's card."""
    return model.with_name(model.stem + CARD)


def write_card(model: Path, info: ModelInfo) -> None:
    write_atomically(card_beside(model), render_card(info).encode())


def render_card(info: ModelInfo) -> str:
    """Write all that is known of a model as a card."""
    sections = {
        "Classes": _classes(info),
        "Data": _data(info),
        "Figures": _figures(info),
        "Protection": _protection(info),
        "Backbone and licence": _backbone(info.backbone),
        "Limits": _limits(info),
    }
    lines = ["---", *_metadata(info), "---", "", *_introduction(info)]
    for title, body in sections.items():
        lines += ["", f"## {title}", "", *body]
    return "\n".join(lines) + "\n"


def _metadata(info: ModelInfo) -> Iterator[str]:
    """Write the header. JSON is YAML too, and no name of a class or site is in it."""
    fields: dict[str, object] = {
        "library_name": "fedrnc",
        "pipeline_tag": "image-classification",
        "tags": ["federated-learning", "fedrnc"],
    }
    if _on_the_hub(info.backbone):
        fields["base_model"] = info.backbone.name
    if info.figure:
        metric = {"type": "balanced_accuracy", "name": "Balanced accuracy"}
        result = {
            "task": {"type": "image-classification"},
            "dataset": {"type": "private", "name": "The federation's images"},
            "metrics": [metric | {"value": round(info.figure.accuracy / 100, 4)}],
        }
        fields["model-index"] = [{"name": f"model-{info.number}", "results": [result]}]
    return (f"{key}: {json.dumps(value)}" for key, value in fields.items())


def _introduction(info: ModelInfo) -> Iterator[str]:
    yield f"# Model {info.number}"
    yield ""
    yield (
        f"An image classifier for {len(info.classes):,} classes, made on "
        f"{info.made:%Y-%m-%d at %H:%M %Z} by federated learning with FedRNC."
    )
    facts = {
        "Run": info.run,
        "Method": info.method,
        "FedRNC": info.version,
        "SHA-256 of the trained weights": info.weights_sha256,
        "Kept aside when made" if info.kept_aside else "Put in use": info.reason,
    }
    yield ""
    yield from (f"- {name}: {_text(value)}" for name, value in facts.items() if value)
    yield from ("", "```sh", "fedrnc predict MODEL IMAGE_OR_FOLDER...", "```")


def _classes(info: ModelInfo) -> Iterator[str]:
    def row(output: int, name: str) -> list[str]:
        if not (figure := info.class_figures.get(name)):
            return [str(output), _text(name), "no figure", ""]
        return [str(output), _text(name), _percent(figure), _interval(figure)]

    titles = ["Output", "Class", "Accuracy", "95% interval"]
    return _table(titles, (row(*one) for one in enumerate(info.classes)))


def _data(info: ModelInfo) -> Iterator[str]:
    if not info.sites:
        yield "Its sites were not recorded."
        return
    yield "This is what each site told the server of its data."
    if info.rounded:
        yield "A site raises each task's number of images to a power of two."
    yield ""
    most = "at most " * info.rounded
    sites = sorted(info.sites.items(), key=lambda pair: natural(pair[0]))
    rows = ([_text(n), f"{most}{s.images:,}", f"{s.classes:,}"] for n, s in sites)
    yield from _table(["Site", "Images", "Classes"], rows)


def _figures(info: ModelInfo) -> Iterator[str]:
    if not (figure := info.figure):
        yield "Nothing could be told of its accuracy."
        return
    interval = f" (95% interval: {_interval(figure)})" if figure.interval else ""
    yield f"Its mean accuracy over classes is {_percent(figure)}{interval}."
    if info.tested_on:
        yield f"It was scored on {_text(info.tested_on)}."
    if (basis := info.basis) and basis.agreement is not None:
        yield (
            f"Against the labels of those {basis.images:,} images as they stand, it is "
            f"{basis.agreement:.1f}%."
        )
        sample = f"a random sample of {basis.checked:,}"
        yield f"People have checked {sample if basis.checked else 'no random sample'}."
    if basis and basis.untold:
        yield f"It leaves out {basis.untold:,} site(s), whose labels can tell nothing."


def _protection(info: ModelInfo) -> Iterator[str]:
    yield f"In force: {_text(info.protection)}." if info.protection else "Not recorded."


def _backbone(backbone: Backbone) -> Iterator[str]:
    name = _text(backbone.name)
    if not backbone.pretrained:
        yield f"The network {name} was trained from scratch."
    else:
        if _on_the_hub(backbone):
            name = f"[{name}](https://huggingface.co/{backbone.name})"
        commit = f" at commit {_text(backbone.revision)}" if backbone.revision else ""
        use = {True: ", left as it was", False: ", trained further", None: ""}
        yield f"The backbone is {name}{commit}{use[backbone.frozen]}."
        if backbone.licence:
            yield f"Its licence is {_text(backbone.licence)}."
        else:
            yield "The server's copy of it names no licence; ask its makers."
    yield "The terms for the trained weights are for the sites to set."


def _limits(info: ModelInfo) -> Iterator[str]:
    yield "- Its accuracy at other places, or with other cameras, can be far lower."
    yield "- It learned from labels that may be wrong, and can repeat their habits."
    yield "- It gives every image one of its classes, unless `--unknown` rejects it."
    yield (
        "- Its weights can reveal something of the training images, beyond what a "
        "privacy budget rules out."
    )
    figures = info.class_figures
    if untested := [name for name in info.classes if name not in figures]:
        yield f"- There is no figure for {_text(abridged(untested, 10))}."
    least = info.figure.accuracy - WEAK if info.figure else 0
    if weak := [name for name, one in figures.items() if one.accuracy < least]:
        weak.sort(key=lambda name: figures[name].accuracy)
        yield f"- It is over {WEAK} points weaker on {_text(abridged(weak, 10))}."


def _on_the_hub(backbone: Backbone) -> bool:
    return bool(backbone.revision and re.fullmatch(HUB_NAME, backbone.name, re.ASCII))


def _table(titles: list[str], rows: Iterable[list[str]]) -> Iterator[str]:
    for cells in (titles, ["---"] * len(titles), *rows):
        yield f"| {' | '.join(cells)} |"


def _percent(figure: Figure) -> str:
    return f"{figure.accuracy:.1f}%"


def _interval(figure: Figure) -> str:
    return " to ".join(f"{end:.1f}%" for end in figure.interval or ())


def _text(text: str) -> str:
    """Escape all that Markdown would read as markup, a tag or a link."""
    return re.sub(MARKUP, r"\\\g<0>", printable(text).strip(), flags=re.IGNORECASE)
