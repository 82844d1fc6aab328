"""What the name of a folder or a table says that it is for."""

import re

_PART = r"(?i)(.+[ _-]|public|private)?{}([ _-]?(\d|set|data|images|imgs|labels))*"
TRAIN = re.compile(_PART.format("train(ing)?"))
TEST = re.compile(_PART.format("(test(ing)?|val(id(ation)?)?|dev|eval|hold-?out|pred)"))
SUBMISSION = re.compile(r"(?i)sample[ _-]?submission.*|submission")
STORE = re.compile(
    r"(?i)(jpe?g|png|raw|all)?[ _-]?"
    r"(images?|imgs?|photos|pics|pictures|data|files|dcim|frames|masks|annotations)"
)
PLACE = re.compile(
    r"(?i)(cam|camera|site|station|trap|batch|part)[ _-]?(\d+|[a-z])"
    r"|\d{3}[a-z_]\w{4}|\d{4}-\d\d(-\d\d)?"  # a camera's own folder, or a date
)
LABELS = re.compile(r"(?i)label|annot|truth")  # anywhere in a name


def is_any(name: str, *kinds: re.Pattern[str]) -> bool:
    return any(kind.fullmatch(name) for kind in kinds)
