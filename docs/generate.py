"""Rewrite the generated parts of the reference: `python docs/generate.py`.

A part lies between `<!--NAME-->` and `<!--end-->`. NAME is `commands`, `settings`,
`methods` or a method's name.
"""

import re
import tomllib
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import click
import typer

from fedrnc.cli.main import app
from fedrnc.settings.sections import Settings
from fedrnc.settings.values import flatten
from fedrnc.strategies.catalogue import built_in
from fedrnc.strategies.interface.method import Method

DOCS = Path(__file__).parent
PART = re.compile(r"<!--([\w-]+)-->\n.*?<!--end-->", re.DOTALL)
KINDS = {
    "fedrnc": ("FedRNC and our variants", "fedrnc.md"),
    "continual": ("Continual learners", "continual.md"),
    "one_task": ("One task with noisy sites", "one-task.md"),
}


def commands() -> Iterator[str]:
    """List each command with its arguments and options, as `--help` has them."""
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [p for p in command.params if isinstance(p, click.Argument)]
        usage = " ".join(["fedrnc", name, *map(_spelling, arguments)])
        yield from (f"## `{usage}`", "", command.help, "")
        for parameter in command.params:
            notes = [parameter.help]
            if isinstance(parameter, click.Option):
                notes.append(parameter.required and "Required.")
                notes.append(parameter.default and f"Default: {parameter.default}.")
            if any(notes):
                yield f"- `{_spelling(parameter)}`: {' '.join(filter(None, notes))}"
        yield ""


def _spelling(parameter: click.Parameter) -> str:
    if isinstance(parameter, click.Argument):
        return parameter.metavar or parameter.name.upper()
    flags = "/".join(parameter.opts + parameter.secondary_opts)
    return f"{flags} {parameter.metavar or ''}".strip()


def settings() -> Iterator[str]:
    """List the settings that belong to no method, section by section."""
    meanings = flatten(tomllib.loads((DOCS / "meanings.toml").read_text("utf-8")))
    defaults = flatten(Settings().model_dump(mode="json", exclude={"plugin"}))
    if unmatched := meanings.keys() ^ defaults.keys():
        raise ValueError(f"meanings.toml and Settings differ in {sorted(unmatched)}")
    for section, keys in groupby(defaults, lambda key: key.rpartition(".")[0]):
        yield from ("", f"### {section.capitalize() or 'Run'}", "")
        yield from (_setting(key, defaults[key], meanings[key]) for key in keys)


def _setting(key: str, default: object, meaning: str) -> str:
    value = f"{default:g}" if isinstance(default, float) else str(default).lower()
    shown = "" if default in (None, "", []) else f" ({value})"
    return f"- `{key}`{shown}: {' '.join(meaning.split())}"


def methods() -> Iterator[str]:
    """List the methods by kind, which is the package that holds them."""
    for package, (title, page) in KINDS.items():
        yield from ("", f"## [{title}]({page})", "")
        for name, method in sorted(built_in().items()):
            if method.__module__.split(".")[2] == package:
                yield f"- [`{name}`]({page}#{name}): {method.spec.summary}"


def details(method: type[Method]) -> Iterator[str]:
    """Say what a method sends, and list its settings."""
    spec = method.spec
    if spec.sends:
        yield from (f"A site sends {'; '.join(spec.sends.values())}.", "")
    for field in spec.options.model_fields.values():
        yield _setting(f"{spec.name}.{field.alias}", field.default, field.description)


def _filled(part: re.Match[str]) -> str:
    name, lists = part[1], {f.__name__: f for f in (commands, settings, methods)}
    lines = lists[name]() if name in lists else details(built_in()[name])
    blocks = [f"<!--{name}-->", "\n".join(lines).strip(), "<!--end-->"]
    return re.sub(r"\n{3,}", "\n\n", "\n\n".join(blocks))


def pages() -> dict[Path, str]:
    """Return what each page of the reference should hold."""
    paths = sorted((DOCS / "reference").glob("*.md"))
    return {path: PART.sub(_filled, path.read_text("utf-8")) for path in paths}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
