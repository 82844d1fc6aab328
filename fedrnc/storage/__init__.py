"""Stored files, and the migrations of those that earlier releases wrote."""

from fedrnc.storage.files import (
    FORMAT,
    damaged,
    earlier_header,
    exists,
    in_c_order,
    load,
    load_records,
    save,
    save_records,
    too_new,
    write_atomically,
)

__all__ = [
    "FORMAT",
    "damaged",
    "earlier_header",
    "exists",
    "in_c_order",
    "load",
    "load_records",
    "save",
    "save_records",
    "too_new",
    "write_atomically",
]
