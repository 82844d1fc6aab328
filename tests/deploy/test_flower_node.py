"""A run that ends while a message arrives must not block the site."""

from unittest.mock import Mock

import pytest
from flwr.supercore.run import RunNotRunningException

from fedrnc.deploy.flower_node import receive


@pytest.mark.parametrize("step", ["pull_object", "confirm_message_received"])
def test_the_task_is_ended_or_else_its_reply_awaited(step):
    state, store, message = Mock(), Mock(), Mock()
    store.preregister.return_value = ["part"]
    calls = {"pull_object": Mock(), "confirm_message_received": Mock()}
    calls[step].side_effect = RunNotRunningException
    awaited = receive(
        state=state,
        object_store=store,
        node_config={},
        receive=lambda: (message, Mock()),
        get_run=None,
        get_fab=None,
        trusted_entities=None,
        **calls,
    )
    whole = step != "pull_object"
    assert state.finish_task.called != whole
    assert awaited == (message.metadata.run_id if whole else None)
