"""The plug-ins that the manual shows."""

import re

from tests.programs import ROOT

PAGE = (ROOT / "docs" / "own-method.md").read_text()
EXAMPLE, COUNTING = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
