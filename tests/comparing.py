"""`fedrnc compare` in this process, with its verdict as the JSON that it prints."""

import io
import json
from contextlib import redirect_stdout

from fedrnc.cli import compare


def compared(values, *tried, out, superlink=None):
    pairs = [f"{key}={value}" for key, value in values.items()]
    with redirect_stdout(io.StringIO()) as output:
        compare.show(None, pairs, [*tried], out, superlink, True, True)
    return json.loads(output.getvalue())
