"""Arrays that need not fit in memory: rows in parts, which never change once made."""

import hashlib
import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.blocks import Index
from fedrnc.storage.files import damaged, write_atomically

SMALL = 2**18  # bytes, below which an array is not worth a file of its own
PART = 2**27  # bytes: about the most that is held in memory, or rewritten for one row
MOST_SHORT = 16  # parts of less than half that, before they are joined


@dataclass(eq=False)
class Part:
    """An array in memory, or in a file that is named by the digest of its bytes."""

    values: Array
    file: Path | None = None
    pages: mmap.mmap | None = None
    checked: bool = True

    @classmethod
    def open(cls, file: Path, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Self:
        """Map a file, which then stays readable even if a later save removes it."""
        with file.open("rb") as opened:
            try:
                pages = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
                values = np.frombuffer(pages, dtype).reshape(shape)
            except ValueError as error:
                raise damaged(file, "since its size is wrong") from error
        return cls(values, file, pages, checked=False)

    def read(self, index: Index | tuple[Index, slice]) -> Array:
        """Copy some of the values, and leave none of the file's pages resident."""
        self.check()
        found: Array = self.values[index]
        if np.may_share_memory(found, self.values):
            found = found.copy()
        self._release()
        return found

    def check(self) -> None:
        """Refuse a file whose bytes have changed. Each is looked at only once."""
        if self.file and not self.checked:
            if _digest(self.values) != self.file.name:
                raise damaged(self.file, "since its checksum is wrong")
            self.checked = True
            self._release()

    def put(self, folder: Path) -> Path:
        """See to it that a folder has the part. A link will do, if it has a file."""
        target = folder / (self.file.name if self.file else _digest(self.values))
        if not (target.exists() or (self.file and _linked(self.file, target))):
            write_atomically(target, _bytes(self.values), private=True)
            self._release()
        return target

    def _release(self) -> None:
        if self.pages:
            self.pages.madvise(mmap.MADV_DONTNEED)


@dataclass(frozen=True, eq=False)
class Table:
    """A read-only array whose rows are read on demand, by `table[rows]`.

    `slots` has each row's place among the rows of all `parts`, or -1 for zeros. Without
    it, they are in order. So to choose, reorder or add rows copies none of them.
    """

    parts: tuple[Part, ...]  # one at least
    slots: Array | None = None

    @classmethod
    def of(cls, values: "Array | Table") -> "Table":
        """Wrap an array, which must not change from now on."""
        if isinstance(values, Table):
            return values
        if values.ndim < 2 or values.nbytes <= PART:
            return cls((Part(values),))
        count = min(values.nbytes // PART + 1, len(values))
        return cls(tuple(map(Part, np.array_split(values, count))))

    @classmethod
    def joined(cls, tables: Sequence["Table"]) -> "Table":
        """Put tables end to end. A part that several have is taken once."""
        parts = tuple(dict.fromkeys(part for one in tables for part in one.parts))
        starts = dict(zip(parts, cls(parts)._starts, strict=False))
        slots = []
        for one in tables:
            shifts = np.array([starts[part] for part in one.parts]) - one._starts[:-1]
            own = one._slots
            slots.append(np.where(own < 0, -1, own + shifts[one._owners(own)]))
        return cls(parts, np.concatenate(slots))

    @classmethod
    def written(cls, blocks: Iterable[Array], folder: Path | None) -> "Table":
        """Gather one or more blocks of rows, in files as they come if there are many.

        The next save to that `folder` removes those files, unless it has the table.
        """
        parts = []
        for values in _regrouped(blocks):
            part = Part(values)
            if folder and values.nbytes >= SMALL:
                file = folder / _digest(values)  # one that is there may be damaged
                write_atomically(file, _bytes(values), private=True)
                part = Part.open(file, values.dtype, values.shape)
                part.checked = True
            parts.append(part)
        return cls(tuple(parts))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.parts[0].values.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.parts[0].values.shape[1:]

    def __len__(self) -> int:
        return int(self._starts[-1]) if self.slots is None else len(self.slots)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> Array:
        """Copy rows, and of those only some columns if a slice of them follows."""
        rows, rest = (index[0], index[1:]) if isinstance(index, tuple) else (index, ())
        if self.slots is None and len(self.parts) == 1:
            return self.parts[0].read(index)
        slots = self._slots[rows]
        if not np.ndim(slots):
            row: Array = self[(np.array([rows]), *rest)][0]
            return row
        owners = np.where(slots < 0, -1, self._owners(slots))
        sizes = np.bincount(owners + 1, minlength=len(self.parts) + 1)[1:]

        def read(owner: int) -> Array:
            places = slots[owners == owner] - self._starts[owner]
            return self.parts[owner].read((places, *rest) if rest else places)

        if sizes.max() == len(slots):
            return read(int(sizes.argmax()))
        like = self.parts[0].values[(slice(0), *rest)]
        found = np.zeros((len(slots), *like.shape[1:]), self.dtype)
        for owner in np.flatnonzero(sizes).tolist():
            found[owners == owner] = read(owner)
        return found

    def take(self, rows: Array) -> Self:
        """Return the table of these rows, with zeros for -1."""
        return replace(self, slots=np.append(self._slots, -1)[rows])

    def check(self) -> None:
        """Refuse damaged files now, and not only when they are read."""
        for part in self.parts:
            part.check()

    def trust(self) -> None:
        """Spare the check of files that an earlier process has just made."""
        for part in self.parts:
            part.checked = True

    def compacted(self, folder: Path) -> "Table":
        """Return the same rows, in parts that hold no others and are not too many."""
        if self.slots is None and len(self.parts) == 1:
            return self
        used = np.zeros(self._starts[-1] + 1, bool)
        used[self._slots] = True
        masks = np.split(used[:-1], self._starts[1:-1])
        short = [part for part in self.parts if 2 * part.values.nbytes < PART]
        crowd = short if len(short) > MOST_SHORT else []
        stays = np.array(
            [
                mask.all() and part.values.nbytes >= SMALL and part not in crowd
                for part, mask in zip(self.parts, masks, strict=True)
            ]
        )
        staying = np.repeat(stays, np.diff(self._starts))
        moving = used[:-1] & ~staying
        blocks = (
            part.read(mask) if mask.any() else part.values[:0]
            for part, mask, stay in zip(self.parts, masks, stays, strict=True)
            if not stay
        )
        parts = tuple(self.parts[place] for place in np.flatnonzero(stays))
        if moving.any() or not parts:
            parts += Table.written(blocks, folder).parts
        places = np.where(staying, staying.cumsum(), staying.sum() + moving.cumsum())
        slots = np.append(places - 1, -1)[self._slots]
        in_order = np.array_equal(slots, np.arange(used[:-1].sum()))
        return Table(parts, None if in_order else slots)

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *(len(part.values) for part in self.parts)])

    @cached_property
    def _slots(self) -> Array:
        return np.arange(len(self)) if self.slots is None else self.slots

    def _owners(self, slots: Array) -> Array:
        return np.searchsorted(self._starts, slots, side="right") - 1


def _regrouped(blocks: Iterable[Array]) -> Iterator[Array]:
    """Join blocks into arrays of at most PART bytes, unless one alone has more."""
    waiting, size = list[Array](), 0
    for block in blocks:
        if size and size + block.nbytes > PART:
            yield np.concatenate(waiting)
            waiting, size = [], 0
        waiting.append(block)
        size += block.nbytes
    yield np.concatenate(waiting)


def _linked(file: Path, target: Path) -> bool:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(file, target)
    except OSError:  # some disks have no links
        return False
    return True


def _bytes(values: Array) -> memoryview:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def _digest(values: Array) -> str:
    return hashlib.sha256(_bytes(values)).hexdigest()[:32]
