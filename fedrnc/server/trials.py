"""End a trial of `fedrnc compare` at the sites."""

from fedrnc.protocol import wire
from fedrnc.server.roster import Roster


def end_trial(roster: Roster) -> None:
    """Have the sites erase its state. One that misses this does so at the next."""
    dispatcher, content = roster.dispatcher, wire.content(roster.request, {})
    messages = (dispatcher.message(n, "query.tidy", content) for n in roster.names)
    for _ in dispatcher.exchange(messages):
        pass
