"""The report's template. Flower's app bundle carries no .html file."""

STYLE = """
:root { color-scheme: light dark; --text: #1f2328; --quiet: #59636e; --ground: #fff;
        --line: #d1d9e0 }
@media screen and (prefers-color-scheme: dark) {
  :root { --text: #e6edf3; --quiet: #9ba7b4; --ground: #0d1117; --line: #3d444d }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--text); max-width: 72rem;
       background: var(--ground); margin: 2rem auto; padding: 0 1rem;
       overflow-wrap: anywhere }
h1 { margin-bottom: 0 }
h2, summary { font-size: 1.05rem; font-weight: 600; margin: 1.5rem 0 .5rem }
summary { cursor: pointer }
small, .quiet { color: var(--quiet) }
.row { display: grid; gap: 1rem;
       grid-template-columns: repeat(auto-fit, minmax(9rem, 1fr)) }
.wide { grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)) }
.wide > * { min-width: 0 }
.tile { border: 1px solid var(--line); border-radius: 8px; padding: .7rem 1rem }
.tile b { display: block; font-size: 1.7rem }
.warning { border-left: 4px solid #d9730d; padding-left: .7rem }
img { width: 100%; max-width: 34rem }
code { font-size: .9em; user-select: all }
li { margin-bottom: .4rem }
.table { overflow: auto; max-height: 27rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .5rem; text-align: right; vertical-align: top;
         border-bottom: 1px solid var(--line) }
td { white-space: nowrap }
thead th { position: sticky; top: 0; background: var(--ground);
           vertical-align: bottom; overflow-wrap: normal }
th:first-child, .words { text-align: left; white-space: normal; min-width: 4.5rem }
tbody th { font-weight: 400 }
@media (max-width: 30rem) {
  table { font-size: .85rem }
  th, td { padding: .15rem .3rem }
}
@media print {
  body { font-size: 10pt; margin: 0; print-color-adjust: exact }
  .table { overflow: visible; max-height: none }
  .wide { display: block }
  thead th { position: static }
  tr, .tile, .chart { break-inside: avoid }
  h2, summary { break-after: avoid }
  img { max-width: 22rem }
  details::details-content { content-visibility: visible }
}
"""

PARTS = """
{% macro tile(name, value, meaning) %}
<div class="tile">{{ name }}<b>{{ value }}</b><small>{{ meaning }}</small></div>
{% endmacro %}
{% macro ends(interval) %}
{{ "%.0f to %.0f" | format(*interval) if interval }}
{% endmacro %}
{% macro table(id) %}
<div class="table" tabindex="0"><table id="{{ id }}"><thead><tr>
{% for heading in varargs %}
<th class="{{ 'words' if heading in kwargs.get('words', ()) }}">{{ heading }}</th>
{% endfor %}
</tr></thead><tbody>{{ caller() }}</tbody></table></div>
{% endmacro %}
{% macro worst_first(id, heading, tested) %}
{% call table(id, heading, "Accuracy", "95% interval", "Test images") %}
{% for name, one in tested.items() | sort(attribute="1.accuracy") %}
<tr><th>{{ name }}</th><td>{{ one.accuracy | percent }}</td>
<td>{{ ends(one.interval) }}</td><td>{{ one.images }}</td></tr>
{% endfor %}
{% endcall %}
{% endmacro %}
"""

BODY = """
{% set detail = result.breakdown or {} %}
{% set tested = result.accuracy is not none %}
<title>FedRNC: {{ result.config.method }}
{{- ", " ~ result.accuracy | percent if tested }}</title>
<h1>Run report: {{ result.config.method }}</h1>
<p class="quiet">{{ result.sites }} site(s), {{ result.per_task | length }} task(s),
{{ result.classes | length }} classes, seed {{ result.config.seed }}.
It took {{ result.seconds | round | int }} s,
with {{ result.bytes_up | filesizeformat }} up and
{{ result.bytes_down | filesizeformat }} down.</p>
<div class="row">
{% if tested %}
{{ tile("Accuracy", result.accuracy | percent,
        ("estimated, as " if result.basis else "") ~ "the mean over classes" ~
        ("; 95% interval " ~ ends(result.interval) if result.interval else "")) }}
{% else %}
{{ tile("Accuracy", "Unknown", "see below for why") }}
{% endif %}
{% if result.doubts %}
{{ tile("To review", "{:,}".format(doubts | waiting),
        "images wait for a person's decision" ~ uncounted) }}
{% endif %}
{% if own and result.model %}
{{ tile("Model", "No. %d" % result.model.number, "is now in use"
        if result.model.current
        else "is not in use; No. %s is" % result.model.in_use) }}
{% endif %}
{% if result.privacy %}
{{ tile("Privacy spent", "ε = %.3g" % result.privacy.epsilon,
        "on each image, of a budget of %g, at δ = %g" %
        (result.config.privacy.epsilon, result.privacy.delta)) }}
{% endif %}
{% if result.forgetting is not none %}
{{ tile("Mean forgetting" if result.forgetting >= 0 else "Mean recovery",
        "%.1f points" % (result.forgetting | abs),
        "earlier classes ended " ~ result.forgetting | drift ~
        ("; " ~ fall if fall else "")) }}
{{ tile("Stability", result.stability | percent,
        "accuracy on earlier classes, averaged over tasks") }}
{{ tile("Plasticity", result.plasticity | percent,
        "accuracy on new classes, averaged over tasks") }}
{% endif %}
{% if result.labels %}
{{ tile("Label precision", result.labels.precision | percent,
        "of the labels used in training are right") }}
{{ tile("Label recall", result.labels.recall | percent,
        "of all images are used, under the right label") }}
{% endif %}
</div>
<p id="tested">
{% if tested %}
Tested on {{ result.test_split }}.
{% if detail.classes and not result.basis %}
That is {{ detail.classes.values() | sum(attribute="images") }} images.
{% endif %}
{% endif %}
{{ stories | join(" ") }}
{% if tested and result.untested %}
The figures leave out classes without a test image: {{ result.untested | join(", ") }}.
{% endif %}</p>
<p id="protection">Protection: {{ result.protection }}.</p>
{% for warning in result.warnings %}<p class="warning">{{ warning }}</p>{% endfor %}
{% for site, day in result.forgotten.items() %}
<p>The site {{ site }} was forgotten on {{ day }}. Nothing here rests on it.</p>
{% endfor %}
{% if steps %}
<h2>What to do next</h2>
<ol id="next">
{% for step in steps %}<li>{{ step.text }}:<br><code>{{ step.command }}</code></li>
{% endfor %}
</ol>
{% endif %}

<div class="row wide">
{% if result.doubts %}
<section><h2>Labels</h2>
{% call table("labels", "Site", "To review", "Of these", "Decided",
              words=["Of these"]) %}
{% for site, counts in result.doubts | dictsort %}
<tr><th>{{ site }}</th><td>{{ counts | waiting }}</td>
<td class="words">{{ counts | by_kind }}</td>
<td>{{ counts.decided + counts.excluded }}</td></tr>
{% endfor %}
{% endcall %}
<small>As each site's review stood when the run ended. The model gives a suspect another
label, and only has doubts about one that is worth a look. The decided include excluded
images.</small></section>
{% endif %}
{% if detail.classes %}
<section><h2>Classes, the worst first</h2>
{{ worst_first("classes", "Class", detail.classes) }}</section>
{% endif %}
{% if detail.confusions %}
<section><h2>The commonest confusions</h2>
{% call table("confusions", "Labelled", "Predicted", "Images", words=["Predicted"]) %}
{% for label, predicted, count in detail.confusions %}
<tr><th>{{ label }}</th><td class="words">{{ predicted }}</td>
<td>{{ count }}{{ " of %d" % detail.classes[label].images
                  if label in detail.classes }}</td></tr>
{% endfor %}
{% endcall %}
{% if own %}<small>By the labels as they stand, so either side may be wrong. The
accuracies allow for that if they are estimates.</small>{% endif %}
</section>
{% endif %}
{% if detail.sites %}
<section><h2>Sites, the worst first</h2>
{{ worst_first("sites", "Site", detail.sites) }}
<small>Each is the mean over that site's own classes, so a small class counts as much as
a large one.</small></section>
{% endif %}
{% if missed %}
<section><h2>Missed rounds</h2>
{% call table("missed", "Site", "Rounds", "Why", words=["Rounds", "Why"]) %}
{% for site, reason, rounds in missed %}
<tr><th>{{ site }}</th><td class="words">{{ rounds }}</td>
<td class="words">{{ reason }}</td></tr>
{% endfor %}
{% endcall %}</section>
{% endif %}
{% for title, url in charts.items() %}
<section class="chart"><h2>{{ title }}</h2><img src="{{ url }}" alt="{{ title }}">
</section>
{% endfor %}
</div>

{% if gaps %}
<h2>Not in this report</h2>
<ul id="gaps">
{% for what, why in gaps %}<li>{{ what }}: {{ why }}.</li>{% endfor %}</ul>
{% endif %}
{% if tested and (result.per_task | length > 1 or not detail.classes) %}
<details {{ "open" if result.classes | length <= 20 }}>
<summary>Accuracy by class after each task, %</summary>
<div class="row wide">
{% for names, tasks in histories %}
{% call table("history" ~ ("" if loop.first else loop.index), "Class",
              *tasks | map(attribute="task")) %}
{% for name in names %}
<tr><th>{{ name }}</th>
{% for task in tasks %}
{% set value = task.class_accuracy.get(name) %}
{% if value is none %}<td></td>{% else %}
<td style="background: rgb(31 111 235 / {{ (value / 2) | int }}%)">
{{ value | round(1) }}</td>
{% endif %}
{% endfor %}
</tr>
{% endfor %}
{% endcall %}
{% endfor %}
</div>
</details>
{% endif %}
<details>
<summary>Settings that the run used</summary>
{% call table("settings") %}
{% for key, value in settings.items() %}
<tr><th>{{ key }}</th><td class="words">{{ value }}</td></tr>
{% endfor %}
<tr><th>weights (SHA-256)</th><td class="words">{{ result.weights_sha256 }}</td></tr>
{% endcall %}
</details>
"""

PAGE = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>{STYLE}</style>{PARTS}{BODY}</html>
"""
