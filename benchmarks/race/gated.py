"""FedRNC's contenders: its own methods, which wait for their turn after each round."""

from dataclasses import replace

import numpy as np

from fedrnc.maths import Records
from fedrnc.methods import (
    Learner,
    Options,
    Phase,
    Replay,
    Reply,
    Site,
    Spec,
    Sum,
    Totals,
)
from fedrnc.strategies.continual.fedavg import FedAvg
from race.gate import end_round

TALLY = {"tally": Sum(lambda _: {"both": np.zeros(2)})}


class GateOptions(Options):
    gate: int = 0


class Gated(Learner):
    spec = Spec(options=GateOptions, sends={"tally": "its loss, and a count of 1"})

    def training(self, name: str, rounds: int) -> Phase:
        phase = super().training(name, rounds)

        def step(site: Site) -> Reply:
            reply = phase.step(site)
            tally = {"both": np.array([reply.summary.loss, 1.0])}
            return replace(reply, records=reply.records | {"tally": tally})

        def update(records: Records, totals: Totals) -> Records:
            averaged = phase.update(records, totals)
            losses, clients = totals.sums["tally"]["both"].tolist()
            if clients != self.settings.clients:
                raise RuntimeError("a client was left out")
            end_round(self.options.gate, losses / clients)
            return averaged

        return replace(phase, step=step, sends={**phase.sends, **TALLY}, update=update)


class GatedFedAvg(Gated, FedAvg):
    pass


class GatedReplay(Gated, Replay):
    pass
