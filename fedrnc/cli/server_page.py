"""`fedrnc status --serve`: a server's status as a page that keeps itself up to date."""

import secrets
from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import HTMLResponse
from jinja2 import Environment

from fedrnc.cli.server_status import Status, collect
from fedrnc.cli.server_view import sections

STATUS = """
{% macro sentences(texts) %}<div>{% for text in texts %}
<p class="{{ text.tone }}">{{ text.words }}</p>{% endfor %}</div>{% endmacro %}
{% for section in sections %}<section><h2>{{ section.title }}</h2>
{{ sentences(section.lines) }}
{% if section.progress %}{% set done, rounds = section.progress %}
<progress aria-label="Rounds" value="{{ done }}" max="{{ rounds }}"></progress>
{% endif %}{% if section.table %}<div class="table"><table>
<tr>{% for cell in section.table[0] %}<th>{{ cell.words }}</th>{% endfor %}</tr>
{% for row in section.table[1:] %}<tr>{% for cell in row %}
<td class="{{ cell.tone }}">{{ cell.words }}</td>{% endfor %}</tr>{% endfor %}
</table></div>{% endif %}
{{ sentences(section.notes) }}
</section>{% endfor %}
"""
PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none';
  connect-src 'self'; img-src data:; style-src 'nonce-{{ nonce }}';
  script-src 'nonce-{{ nonce }}'">
<link rel="icon" href="data:,"><title>FedRNC: the federation</title>
<style nonce="{{ nonce }}">
:root { color-scheme: light dark }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 1.5rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.3rem }
h2 { font-size: 1.05rem; margin: 1.6rem 0 .4rem }
p { margin: .3rem 0 }
progress { width: 100% }
.table { overflow-x: auto; margin: .7rem 0 }
table { border-collapse: collapse; width: 100%; white-space: nowrap }
th, td { text-align: left; padding: .35rem 1rem .35rem 0;
         border-bottom: 1px solid light-dark(#d1d9e0, #3d444d) }
td:first-child { font-weight: 600 }
.good { color: light-dark(#1a7f37, #3fb950) }
.bad { color: light-dark(#c4202b, #ff7b72) }
.quiet, th { color: light-dark(#59636e, #9ba7b4) }
#alert:not(:empty) ~ main { opacity: .4 }
</style>
<h1>The federation</h1>
<p id="alert" class="bad" role="alert"></p>
<main>{{ status | safe }}</main>
<script nonce="{{ nonce }}">
const main = document.querySelector("main"), note = document.querySelector("#alert");
let fresh = new Date();
async function refresh() {
  try {
    const answer = await fetch("view", { signal: AbortSignal.timeout(10000) });
    if (!answer.ok) throw new Error((await answer.json()).detail);
    const next = document.createElement("main");
    next.innerHTML = await answer.text();
    follow(main, next);
    fresh = new Date();
    note.textContent = "";
  } catch (error) {
    note.textContent = `This is as of ${fresh.toLocaleString()}. The command ` +
      `"fedrnc status --serve" has ended or failed (${error.message}).`;
  }
  setTimeout(refresh, 2000);
}
// Only what has changed is replaced, so that selections and scrolling stay.
function follow(old, next) {
  if (old.isEqualNode(next)) return;
  const before = [...old.childNodes], after = [...next.childNodes];
  if (!old.cloneNode().isEqualNode(next.cloneNode())) old.replaceWith(next);
  else if (before.length !== after.length) old.replaceChildren(...after);
  else before.forEach((child, i) => follow(child, after[i]));
}
setTimeout(refresh, 2000);
</script>
"""


def routes_of(state: Path) -> APIRouter:
    """Make the page, the part of it that changes, and the same as JSON."""
    routes, templates = APIRouter(), Environment(autoescape=True)
    changing, whole = map(templates.from_string, (STATUS, PAGE))

    @routes.get("/view", response_class=HTMLResponse)
    def view() -> str:
        return changing.render(sections=sections(collect(state)))

    @routes.get("/", response_class=HTMLResponse)
    def page() -> str:
        return whole.render(status=view(), nonce=secrets.token_urlsafe())

    @routes.get("/status.json")
    def as_json() -> Status:
        return collect(state)

    return routes
