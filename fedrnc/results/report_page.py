"""The report's template. Flower's app bundle carries no .html file."""

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>FedRNC: {{ result.config.method }}, {{ result.accuracy | percent }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff;
       max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0 }
h2 { font-size: 1.05rem; margin: 1.5rem 0 .5rem }
small, .quiet { color: #59636e }
.row { display: grid; gap: 1rem;
       grid-template-columns: repeat(auto-fit, minmax(10rem, 1fr)) }
.charts { grid-template-columns: repeat(auto-fit, minmax(19rem, 1fr)) }
.tile { border: 1px solid #d1d9e0; border-radius: 8px; padding: .7rem 1rem }
.tile b { display: block; font-size: 1.7rem }
.warning { border-left: 4px solid #d9730d; padding-left: .7rem }
img { width: 100% }
summary { font-weight: 600; margin: 1.5rem 0 .5rem; cursor: pointer }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .9rem; text-align: left; overflow-wrap: anywhere }
tbody th { font-weight: 400 }
.scores td { text-align: right; border: 1px solid #fff }
</style>
<h1>Run report: {{ result.config.method }}</h1>
<p class="quiet">{{ result.sites }} sites, {{ result.per_task | length }} tasks,
{{ result.classes | length }} classes, seed {{ result.config.seed }}.
It took {{ result.seconds | round | int }} s,
with {{ result.bytes_up | filesizeformat }} up and
{{ result.bytes_down | filesizeformat }} down. Tested on {{ result.test_split }}.
{% if result.untested %}
The figures leave out classes without a test image: {{ result.untested | join(", ") }}.
{% endif %}</p>
{% macro tile(name, value, meaning) %}
<div class="tile">{{ name }}<b>{{ value | percent }}</b>
<small>{{ meaning }}</small></div>
{% endmacro %}
<div class="row">
{% set ends = result.interval | map("percent") | join(" to ") if result.interval %}
{{ tile("Accuracy", result.accuracy,
        "final, the mean over classes" ~ ("; 95% interval " ~ ends if ends else "")) }}
{{ tile("Forgetting", result.forgetting, "drop from each class's best") }}
{{ tile("Stability", result.stability, "accuracy on earlier classes") }}
{{ tile("Plasticity", result.plasticity, "accuracy on new classes") }}
{% if result.labels %}
{{ tile("Label precision", result.labels.precision, "of trusted labels are right") }}
{{ tile("Label recall", result.labels.recall, "of all are trusted and right") }}
{% endif %}
</div>
{% for warning in result.warnings %}
<p class="warning">{{ warning }}</p>
{% endfor %}
{% for site, day in result.forgotten.items() %}
<p>The site {{ site }} was forgotten on {{ day }}. Nothing here rests on it.</p>
{% endfor %}
{% if story %}<p>{{ story }}</p>{% endif %}
{% if result.left_out %}
<p>Rounds missed:
{% for site, rounds in result.left_out.items() %}
{{ site }} ({{ rounds }}){{ "." if loop.last else "," }}
{% endfor %}
The reasons are in rounds.jsonl.</p>
{% endif %}
<div class="row charts">
{% for title, url in charts.items() %}
<section><h2>{{ title }}</h2><img src="{{ url }}" alt="{{ title }}"></section>
{% endfor %}
</div>
<details {{ "open" if result.classes | length <= 20 }}>
<summary>Accuracy by class after each task, %</summary>
<table class="scores">
<thead><tr><th>Class</th>
{% for task in result.per_task %}<th>Task {{ task.task }}</th>{% endfor %}
</tr></thead>
<tbody>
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
</tbody>
</table>
</details>
<details>
<summary>Settings</summary>
<table><tbody>
{% for key, value in settings.items() %}
<tr><th>{{ key }}</th><td>{{ value }}</td></tr>
{% endfor %}
<tr><th>weights (SHA-256)</th><td>{{ result.weights_sha256 }}</td></tr>
</tbody></table>
</details>
</html>
"""
