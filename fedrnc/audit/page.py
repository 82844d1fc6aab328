"""The account as one page without scripts, to print or hand over."""

import jinja2

from fedrnc.audit.account import Block, Heading, Table

PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'">
<title>{{ blocks[0].text }}</title>
<style>
@page { margin: 18mm }
body { font: 10.5pt/1.4 system-ui, sans-serif; color: #000; background: #fff;
       max-width: 50rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
@media print { body { margin: 0; padding: 0; max-width: none; font-size: 9.5pt } }
h1 { font-size: 1.5em }
h1 + p { color: #444; font-size: .9em }
h2 { font-size: 1.1em; margin: 1.4em 0 .3em; break-after: avoid }
p { margin: .4em 0 }
table { border-collapse: collapse; width: 100% }
tr { break-inside: avoid }
th, td { text-align: left; vertical-align: top; padding: .15em .7em .15em 0;
         border-bottom: 1px solid #ccc }
th + th, td + td { width: 1%; overflow-wrap: normal }
span { white-space: nowrap }
td:first-child::first-letter { text-transform: uppercase }
</style>
{% for block in blocks %}
{% if block is heading %}<h{{ block.level }}>{{ block.text }}</h{{ block.level }}>
{% elif block is table %}<table><thead><tr>
{% for column in block.columns %}<th>{{ column }}</th>{% endfor %}</tr></thead>
{% for row in block.rows %}<tr><td>{{ row[0] }}</td>{% for cell in row[1:] %}<td>
{% for part in cell.partition(" to ") %}<span>{{ part | trim }}</span> {% endfor %}</td>
{% endfor %}</tr>
{% endfor %}</table>
{% else %}<p>{{ block }}</p>
{% endif %}
{% endfor %}
"""


def render(blocks: list[Block]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.tests["heading"] = lambda block: isinstance(block, Heading)
    environment.tests["table"] = lambda block: isinstance(block, Table)
    return environment.from_string(PAGE).render(blocks=blocks)
