"""FedRNC's contenders: its own methods, which wait for their turn after each round."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import fmean

from fedrnc.maths import Records
from fedrnc.methods import Learner, Phase, Replay, Reply
from fedrnc.strategies.continual.fedavg import FedAvg
from race.gate import end_round


class Gated(Learner):
    def training(self, name: str, rounds: int) -> Phase:
        phase = super().training(name, rounds)

        def combine(records: Records, replies: Iterable[Reply]) -> Records:
            losses = []

            def noting() -> Iterator[Reply]:
                for reply in replies:
                    losses.append(reply.summary.loss)
                    yield reply

            update = phase.combine(records, noting())
            if len(losses) != self.settings.clients:
                raise RuntimeError("a client was left out")
            end_round(self.option("gate", 0), fmean(losses))
            return update

        return replace(phase, combine=combine)


class GatedFedAvg(Gated, FedAvg):
    pass


class GatedReplay(Gated, Replay):
    pass
