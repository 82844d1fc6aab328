"""A site's tiny images, the people who change them, and a tiny backbone."""

import random
from pathlib import Path

import numpy as np
from PIL import Image

from fedrnc.review.decisions import take_decisions
from fedrnc.review.verdicts import StoredSite

COLOURS = {"red": (190, 40, 40), "green": (40, 190, 40), "blue": (40, 40, 190)}
SIZE, OF_EACH = 16, 30


class Folder:
    """A site's folder, with our own account of what was decided on its files."""

    def __init__(self, root: Path, rng: random.Random) -> None:
        self.root, self.rng, self.decided = root, rng, dict[str, str]()
        for colour in [*COLOURS] * OF_EACH:
            self._add(colour)

    def change(self) -> None:
        """Add a file, misfile one, and rename a decided one. At times, delete three.

        A deletion ends the old model, so only the other changes meet the comparison.
        """
        self._add(self.rng.choice([*COLOURS]))
        if len(self._files()) % 3 == 1:
            for _ in range(3):
                (self.root / self._undecided()).unlink()
        file = self._undecided()
        self._move(file, f"{self.rng.choice([*COLOURS])}/{Path(file).name}")
        if self.decided:
            file = self.rng.choice(sorted(self.decided))
            new = f"{Path(file).parent}/{self._name(_colour_of(file))}"
            self._move(file, new)
            self.decided[new] = self.decided.pop(file)

    def decide(self, state: Path) -> None:
        """Give a misfiled image its label, or else exclude one, as `fedrnc decide`."""
        site = StoredSite(state)
        files = sorted({*self._files()} & {s.file for s in site.samples})
        files = [file for file in files if file not in self.decided]
        wrong = [file for file in files if not file.startswith(_colour_of(file))]
        file = self.rng.choice(wrong or files)
        label = _colour_of(file) if wrong else ""
        table = self.root.with_suffix(".csv")
        line = f"{file},{'retype' if label else 'exclude'},{label}"
        table.write_text(f"file,decision,label\n{line}\n")
        take_decisions(site, table)
        self.decided[file] = label

    def learned(self, state: Path) -> dict[str, str]:
        """Return the decisions that the site's last fit went by."""
        samples = StoredSite(state).samples
        return {s.file: s.decision for s in samples if s.decision is not None}

    def _files(self) -> list[str]:
        return sorted(str(f.relative_to(self.root)) for f in self.root.glob("*/*.png"))

    def _undecided(self) -> str:
        return self.rng.choice([f for f in self._files() if f not in self.decided])

    def _name(self, colour: str) -> str:
        return f"{colour}-{self.rng.getrandbits(40):010x}.png"

    def _add(self, colour: str) -> None:
        noise = np.random.default_rng(self.rng.getrandbits(32))
        patches = noise.integers(-35, 35, (4, 4, 1)).repeat(4, axis=0).repeat(4, axis=1)
        (self.root / colour).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray((patches + COLOURS[colour]).astype(np.uint8))
        image.save(self.root / colour / self._name(colour))

    def _move(self, old: str, new: str) -> None:
        (self.root / old).rename(self.root / new)


def _colour_of(file: str) -> str:
    return Path(file).name.partition("-")[0]


def save_backbone(folder: Path) -> None:
    """Save an untrained DINOv2 of one block, which still tells colours apart."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        image_size=SIZE,
        patch_size=8,
        initializer_range=0.1,
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    transformers.BitImageProcessor().save_pretrained(folder)
