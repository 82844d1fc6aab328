"""Stored files, and the migrations of those that earlier releases wrote."""

from fedrnc.storage.files import (
    FORMAT,
    PARTIAL,
    damaged,
    earlier_header,
    exists,
    in_c_order,
    load,
    load_records,
    save,
    save_records,
    sync_folder,
    too_new,
    write_atomically,
)

__all__ = [
    "FORMAT",
    "PARTIAL",
    "damaged",
    "earlier_header",
    "exists",
    "in_c_order",
    "load",
    "load_records",
    "save",
    "save_records",
    "sync_folder",
    "too_new",
    "write_atomically",
]
