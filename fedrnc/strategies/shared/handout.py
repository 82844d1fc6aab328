"""What TARGET and AF-FCL share: as a task begins, sites get what the last one left."""

from fedrnc.maths.head import taught
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.sampling import everyone
from fedrnc.strategies.interface.site import Site


def handout(record: str) -> Phase:
    """Make a phase in which sites store this record, and the model as `teacher`."""

    def keep(site: Site) -> Reply:
        site.stored["teacher"] = site.received["weights"]
        site.stored[record] = site.received[record]
        return Reply()

    return Phase(
        "handout",
        rounds=1,
        step=keep,
        receives=(record,),
        choose=everyone,
        until=lambda records: not len(taught(records["weights"])),
    )
