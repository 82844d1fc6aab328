"""The report's template. Flower's app bundle carries no .html file."""

STYLE = """
:root { color-scheme: light dark; --text: #1f2328; --quiet: #59636e; --ground: #fff;
        --line: #d1d9e0 }
@media (prefers-color-scheme: dark) {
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
.table { overflow: auto; max-height: 27rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .5rem; text-align: right; white-space: nowrap;
         border-bottom: 1px solid var(--line) }
thead th { position: sticky; top: 0; background: var(--ground) }
th:first-child, .words { text-align: left; white-space: normal; min-width: 6rem }
tbody th { font-weight: 400 }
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
{% for heading in varargs %}<th>{{ heading }}</th>{% endfor %}
</tr></thead><tbody>{{ caller() }}</tbody></table></div>
{% endmacro %}
{% macro worst_first(id, heading, tested) %}
{% call table(id, heading, "Right", "Accuracy", "95% interval") %}
{% for name, one in tested.items() | sort(attribute="1.accuracy") %}
<tr><th>{{ name }}</th><td>{{ one.right }} of {{ one.images }}</td>
<td>{{ one.accuracy | percent }}</td><td>{{ ends(one.interval) }}</td></tr>
{% endfor %}
{% endcall %}
{% endmacro %}
"""

BODY = """
<title>FedRNC: {{ result.config.method }}, {{ result.accuracy | percent }}</title>
{% set detail = result.breakdown or {} %}
<h1>Run report: {{ result.config.method }}</h1>
<p class="quiet">{{ result.sites }} sites, {{ result.per_task | length }} tasks,
{{ result.classes | length }} classes, seed {{ result.config.seed }}.
It took {{ result.seconds | round | int }} s,
with {{ result.bytes_up | filesizeformat }} up and
{{ result.bytes_down | filesizeformat }} down.</p>
<p id="protection">Protection: {{ result.protection }}.</p>
<p id="tested">Tested on {{ result.test_split }}.
{% if detail.classes %}
That is {{ detail.classes.values() | sum(attribute="images") }} images
{%- if detail.sites %}, from {{ detail.sites | sort | join(", ") }}{% endif %}.
{% endif %}
{% if result.untested %}
The figures leave out classes without a test image: {{ result.untested | join(", ") }}.
{% endif %}</p>
<div class="row">
{{ tile("Accuracy", result.accuracy | percent, "the mean over classes" ~
        ("; 95% interval " ~ ends(result.interval) if result.interval else "")) }}
{% if result.forgetting is not none %}
{{ tile("Forgetting", "%.1f points" | format(result.forgetting)
        if result.forgetting > 0 else "None",
        "earlier classes ended " ~ result.forgetting | drift) }}
{{ tile("Stability", result.stability | percent, "accuracy on earlier classes") }}
{{ tile("Plasticity", result.plasticity | percent, "accuracy on new classes") }}
{% endif %}
{% if result.labels %}
{{ tile("Label precision", result.labels.precision | percent,
        "of trusted labels are right") }}
{{ tile("Label recall", result.labels.recall | percent,
        "of all are trusted and right") }}
{% endif %}
</div>
{% for warning in result.warnings %}<p class="warning">{{ warning }}</p>{% endfor %}
{% for site, day in result.forgotten.items() %}
<p>The site {{ site }} was forgotten on {{ day }}. Nothing here rests on it.</p>
{% endfor %}
{% if story %}<p>{{ story }}</p>{% endif %}

<div class="row wide">
{% if detail.classes %}
<section><h2>Classes, the worst first</h2>
{{ worst_first("classes", "Class", detail.classes) }}</section>
{% endif %}
{% if detail.confusions %}
<section><h2>The commonest confusions</h2>
{% call table("confusions", "Labelled", "Predicted", "Images") %}
{% for label, predicted, count in detail.confusions %}
<tr><th>{{ label }}</th><td class="words">{{ predicted }}</td>
<td>{{ count }} of {{ detail.classes.get(label, {}).images }}</td></tr>
{% endfor %}
{% endcall %}</section>
{% endif %}
{% if detail.sites %}
<section><h2>Sites, the worst first</h2>
{{ worst_first("sites", "Site", detail.sites) }}
<small>Each is the mean over that site's own classes.</small></section>
{% endif %}
{% if result.doubts %}
<section><h2>Labels</h2>
{% call table("labels", "Site", "Changed", "Set aside", "Decided", "Excluded") %}
{% for site, counts in result.doubts | dictsort %}
<tr><th>{{ site }}</th>
{% for count in counts.values() %}<td>{{ count }}</td>{% endfor %}</tr>
{% endfor %}
{% endcall %}
<small>The method changes the suspects' labels, and sets aside the images of no known
class. People decide or exclude. Each site's review has the images.</small></section>
{% endif %}
{% if missed %}
<section><h2>Missed rounds</h2>
{% call table("missed", "Site", "Rounds", "Why") %}
{% for site, reason, rounds in missed %}
<tr><th>{{ site }}</th><td class="words">{{ rounds }}</td>
<td class="words">{{ reason }}</td></tr>
{% endfor %}
{% endcall %}</section>
{% endif %}
{% for title, url in charts.items() %}
<section><h2>{{ title }}</h2><img src="{{ url }}" alt="{{ title }}"></section>
{% endfor %}
</div>

{% if result.per_task | length > 1 or not detail.classes %}
<details {{ "open" if result.classes | length <= 20 }}>
<summary>Accuracy by class after each task, %</summary>
{% call table("history", "Class", *result.per_task | map(attribute="task")) %}
{% for name in result.per_task[-1].class_accuracy %}
<tr><th>{{ name }}</th>
{% for task in result.per_task %}
{% set value = task.class_accuracy.get(name) %}
{% if value is none %}<td></td>{% else %}
<td style="background: rgb(31 111 235 / {{ (value / 2) | int }}%)">
{{ value | round(1) }}</td>
{% endif %}
{% endfor %}
</tr>
{% endfor %}
{% endcall %}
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
