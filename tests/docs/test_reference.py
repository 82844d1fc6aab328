import runpy

from fedrnc.site.control.policy import Policy
from fedrnc.strategies.catalogue import built_in
from fedrnc.strategies.checks import defaults
from tests.docs.pages import MANUAL, ROOT, name_of, prose_of


def test_the_generated_parts_are_current():
    pages = runpy.run_path(ROOT / "docs/generate.py")["pages"]()
    stale = [name_of(p) for p, text in pages.items() if p.read_text("utf-8") != text]
    assert pages
    assert stale == [], "run `python docs/generate.py`"


def test_every_setting_and_method_has_an_entry():
    text = "".join(prose_of(page) for page in MANUAL if page.parent.name == "reference")
    assert [key for key in defaults() if f"\n- `{key}`" not in text] == []
    assert [name for name in built_in() if f"<!--{name}-->" not in text] == []


def test_every_key_of_a_policy_has_an_entry():
    text = prose_of(ROOT / "docs/security.md")
    keys = [field.alias for field in Policy.model_fields.values()]
    assert [key for key in keys if f"`{key}`" not in text] == []
