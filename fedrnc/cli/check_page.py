"""The page of `fedrnc check --html`: each class's pictures, and what is left out."""

import base64
from collections import defaultdict
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from fedrnc.base.names import natural
from fedrnc.data_prep.own import description
from fedrnc.data_prep.own.check import Report
from fedrnc.data_prep.own.image_cache import ImageCache
from fedrnc.data_prep.own.proposer.draft import spread
from fedrnc.data_prep.own.survey import Survey
from fedrnc.data_prep.readers.findings import by_kind
from fedrnc.learning import backbones
from fedrnc.maths.framing import unpack
from fedrnc.results.report_page import STYLE
from fedrnc.settings.naming import Naming
from fedrnc.settings.sections import Settings
from fedrnc.storage import write_atomically

PICTURES = 300  # on a page, though a class has at least one
IN_A_ROW = 6
PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>FedRNC: how the folder is read</title>
<style>{{ style | safe }}
h3 { font-size: 1rem; margin: 1rem 0 .3rem }
.pictures { display: flex; flex-wrap: wrap; gap: .6rem }
figure { margin: 0; width: 10rem; font-size: .75rem; color: var(--quiet) }
figure img { display: block; height: 10rem; object-fit: contain;
             image-rendering: pixelated; background: var(--line) }
pre { white-space: pre-wrap; max-height: 20rem; overflow: auto; margin: .3rem 0 }
details summary { font-size: 1rem; font-weight: 400; margin: .3rem 0 }
</style>
{% macro row(pictures) %}<div class="pictures">{% for file, url in pictures.items() %}
<figure><img src="{{ url }}" alt=""><figcaption>{{ file }}</figcaption></figure>
{% endfor %}</div>{% endmacro %}
{% for site in sites %}
<h1>{{ site.root }}</h1>
<p class="quiet">The pictures are as the model gets them, at data.size = {{ data.size }}
and data.crop = {{ data.crop }}. This page holds images and file names, so keep it at
the site.</p>
{% if site.report.question %}
<p class="warning">{{ site.report.question.text }}</p>
<ol>{% for choice in site.report.question.choices %}
<li>{{ choice.meaning }}<pre>{{ choice.lines | join("\n") }}</pre></li>{% endfor %}</ol>
<p>Write your choice into {{ site.path }}.</p>
{% else %}
{% for error in site.report.errors %}
<p class="warning">Error: {{ error }}</p>{% endfor %}
{% for notice in site.notices %}<p class="warning">{{ notice }}</p>{% endfor %}
<h2>Read as</h2><pre>{{ site.report.description | join("\n") }}</pre>
{% if site.report.groups.count %}<p>{{ site.report.groups.images }} images are in
{{ site.report.groups.count }} groups.</p>{% endif %}
<h2>{{ site.classes | length }} class(es)</h2>
{% for name, count, pictures in site.classes %}<section class="class">
<h3>{{ name }} <small>{{ "{:,}".format(count) }} image(s)</small></h3>
{{ row(pictures) }}</section>{% endfor %}
{% if site.report.unlabelled %}<section class="unlabelled">
<h2>Unlabelled <small>{{ "{:,}".format(site.report.unlabelled) }} image(s)</small></h2>
{{ row(site.unlabelled) }}</section>{% endif %}
<h2>Left out{{ ": nothing" if not site.left_out }}</h2>
{% for reason, lines, pictures in site.left_out %}<section class="left-out">
<h3>{{ reason }} <small>{{ "{:,}".format(lines | length) }}</small></h3>
{{ row(pictures) }}<details{{ " open" if lines | length < 7 }}>
<summary>All names</summary><pre>{{ lines | join("\n") }}</pre></details></section>
{% endfor %}
{% endif %}
{% endfor %}
{% for warning in warnings %}<p class="warning">{{ warning }}</p>{% endfor %}
</html>
"""


def write_page(
    path: Path,
    roots: dict[str, Path],
    found: dict[str, Survey],
    report: Report,
    settings: Settings,
) -> None:
    """Write one page for these sites, which only its owner can read."""
    reports = report.get("sites", {"": report})
    sites = [
        _site(root, found[name], reports[name], settings, PICTURES // len(roots))
        for name, root in roots.items()
    ]
    page = jinja2.Environment(autoescape=True).from_string(PAGE)
    warnings = report["warnings"] if "sites" in report else []
    text = page.render(style=STYLE, sites=sites, data=settings.data, warnings=warnings)
    write_atomically(path, text.encode(errors="replace"), private=True)


def _site(
    root: Path, found: Survey, report: Report, settings: Settings, budget: int
) -> dict[str, Any]:
    cache, naming = ImageCache(None, root, settings.data.frame), Naming(settings)
    classes, skipped = defaultdict(list), {**found.findings.skipped}
    for file, label in found.labels.items():
        if name := naming(label):
            classes[name].append(file)
        else:
            skipped[file] = "classes.drop drops its class"
    square = settings.data.crop == "whole" and not _takes_any_shape(settings)
    most = min(max(budget // (len(classes) or 1), 1), IN_A_ROW)
    return {
        "root": root,
        "path": description.path_of(root),
        "report": report,
        "notices": [w for w in report["warnings"] if not w.startswith("skipped ")],
        "classes": [
            (name, len(classes[name]), _pictures(cache, classes[name], most, square))
            for name in sorted(classes, key=natural)
        ],
        "unlabelled": _pictures(cache, [*found.unlabelled], 2 * IN_A_ROW, square),
        "left_out": [
            (
                kind[0][1],
                [what if why == kind[0][1] else f"{what}: {why}" for what, why in kind],
                _pictures(cache, [what for what, _ in kind], IN_A_ROW, square),
            )
            for kind in by_kind(skipped.items())
        ],
    }


def _takes_any_shape(settings: Settings) -> bool:
    """Only a frozen DINOv2 does. A model on the Hub is not fetched to find out."""
    config = Path(name := settings.model.name, "config.json")
    kind = config.read_text(errors="replace") if config.is_file() else name
    return settings.model.fixed and "dinov2" in kind.lower()


def _pictures(
    cache: ImageCache, files: list[str], most: int, square: bool
) -> dict[str, str]:
    """Data URLs of those of a few files that are images."""
    urls = {}
    for file in spread(files, most):
        if "\0" not in file and len(images := cache.read([(file, "")])[0]):
            images = backbones.preprocessing.padded(images) if square else images
            Image.fromarray(unpack(images[0])).save(content := BytesIO(), "PNG")
            encoded = base64.b64encode(content.getvalue()).decode()
            urls[file] = f"data:image/png;base64,{encoded}"
    return urls
