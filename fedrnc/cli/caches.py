"""What `fedrnc cache` prints and deletes."""

from pathlib import Path

from fedrnc.base.caches import LIMIT, cache_limit, check_files, feature_files
from fedrnc.base.errors import UserError
from fedrnc.base.names import printable


def show(folders: list[Path], clear: bool) -> None:
    """List the machine's caches and the folders' images, or delete them."""
    files = feature_files() + check_files()
    for folder in folders:
        if not folder.is_dir():
            raise UserError(
                f"{folder} is not a folder; give a run's, or a site's state"
            )
        for pattern in ("images-[0-9].sqlite", "sites/*/images-[0-9].sqlite"):
            files += sorted(folder.glob(pattern))
    sizes = {file: file.stat().st_size / 1e6 for file in files}
    for file, size in sizes.items():
        print(f"{size:>9,.1f} MB  {printable(str(file))}")
        if clear:
            file.unlink()
    total = f"{sum(sizes.values()):,.1f} MB"
    if clear:
        print(f"Deleted {total}. It is made anew when it is needed.")
    else:
        print(
            f"{total} in all. The features, the checks and each site's images are "
            f"limited to {cache_limit() / 1e9:g} GB by {LIMIT}."
        )
