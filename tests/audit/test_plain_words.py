"""All that can leave a site, or lie in its state, has words for `fedrnc audit`."""

import json
import re
from pathlib import Path

import pytest

from fedrnc import client_app
from fedrnc.audit.facts import Facts
from fedrnc.deploy.calls import Release, Report
from fedrnc.protocol import plain_words, wire
from fedrnc.protocol.changes import Changes
from fedrnc.protocol.messages import Summary
from fedrnc.secure_sum.fixed_point import MASKED
from fedrnc.strategies.catalogue import built_in

PACKAGE = Path(client_app.__file__).parent
JARGON = r"(?i)\b(gram|logits?|gradients?|exemplars?|prototypes?|centroids?|softmax)\b"
LEANING = r"(?i)\b(the same|one more|that model|and then|of each$)"


@pytest.mark.parametrize("method", built_in())
def test_each_record_of_a_method_has_words_that_stand_alone(method):
    """The test of conformance holds a method's messages to these records."""
    for words in built_in()[method].spec.sends.values():
        assert len(words.split()) >= 4
        assert not re.search(JARGON, re.sub(r"\(.*?\)", "", words)), words
        assert not re.search(LEANING, words), words


def test_each_type_of_reply_has_words():
    handlers = {
        name.removesuffix(".default") for name in client_app.app._registered_funcs
    }
    assert handlers <= {*plain_words.REPLIES}
    assert {*Summary.model_fields} == {*plain_words.REPLIES["train"].fields}


def test_all_that_a_site_tells_unasked_has_words():
    told = {"release": Release, "changes": Changes}
    assert {*Report.model_fields} == {*Release.model_fields, "changes"}
    for kind, model in told.items():
        assert {*model.model_fields} == {*plain_words.REPLIES[kind].fields}
    sources = {p.name: p.read_text("utf-8") for p in PACKAGE.glob("deploy/*.py")}
    assert [n for n, text in sources.items() if "audit.append(" in text] == [
        "executor.py"
    ]
    kinds = re.findall(r'append_unasked\([^"]*"(.+?)"', "".join(sources.values()))
    assert {*kinds} == {*told}


def test_each_field_and_file_of_a_deployment_has_words(federation, frozen):
    federation.set_policy(f'backbones = ["{frozen["model.name"]}"]')
    federation.run(frozen | {"method": "fedrnc-sums", "privacy.secure-sum": True})
    for reply in federation.grid.received:
        fields = plain_words.REPLIES[reply.metadata.message_type].fields
        if MASKED not in reply.content:
            header = json.loads(reply.content[wire.HEADER]["json"])
            assert all(fields.get(name) for name in header), header
    facts = Facts.of(federation.folder / "state/north", None, None)
    assert all(section.terms.recorded for section in facts.sent.sections)
    assert not re.search("does not describe|unknown to FedRNC", facts.model_dump_json())
