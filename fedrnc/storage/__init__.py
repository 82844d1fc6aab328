"""Stored files, and the migrations of those that earlier releases wrote."""

from fedrnc.storage.files import (
    FORMAT,
    PARTIAL,
    damaged,
    earlier_header,
    exists,
    flattened,
    in_c_order,
    load,
    load_records,
    nested,
    save,
    save_records,
    sync_folder,
    too_new,
    write_atomically,
)
from fedrnc.storage.parted import load_parted, parts_folder, remove_parted, save_parted
from fedrnc.storage.tables import Table

__all__ = [
    "FORMAT",
    "PARTIAL",
    "Table",
    "damaged",
    "earlier_header",
    "exists",
    "flattened",
    "in_c_order",
    "load",
    "load_parted",
    "load_records",
    "nested",
    "parts_folder",
    "remove_parted",
    "save",
    "save_parted",
    "save_records",
    "sync_folder",
    "too_new",
    "write_atomically",
]
