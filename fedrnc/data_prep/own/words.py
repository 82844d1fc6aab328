"""What the name of a folder, a file or a column says that it is for."""

import re

_PART = r"(.+[ _-]|public|private)?{}([ _-]?(\d|v\d|{}))*"
_ENDS = "set|data|images|imgs|labels|list|files|split|annotations|mini"
_TESTS = "(test(ing)?|val(id(ation)?)?|validate|dev|eval(uation)?|hold[ _-]?out|pred)"
TRAIN = re.compile("(?i)" + _PART.format("train(ing|[ _-]?val(id)?)?", _ENDS))
TEST = re.compile("(?i)(?!train)" + _PART.format(_TESTS, _ENDS))
ONLY_TEST = re.compile(rf"(?i){_TESTS}([ _-]?(\d|{_ENDS}))*")  # and not `blood test`
FLAG = re.compile(r"(?i)^(is|in|for|used?[ _-]?for)[ _-]?")  # as in `is_valid`
SUBMISSION = re.compile(r"(?i)sample[ _-]?submission.*|submission")
STORE = re.compile(
    r"(?i)(jpe?g|png|raw|all)?[ _-]?(images?|imgs?|photos|pics|pictures|data(set)?"
    r"|files|dcim|dicom|frames|media|default|masks|annotations)"
    r"|(.+[ _-])?images[ _-]?(part[ _-]?)?\d+"  # as a large set is packed
)
PAPERS = re.compile(  # a folder of tables about the folders beside it
    r"(?i).*(label|annot|truth).*|meta(data)?|splits?|lists?|csvs?|tables|sheets"
    r"|imagesets|main|exports?"
)
LABELS = re.compile(r"(?i)label|annot|truth")  # anywhere in a name
GUESSES = re.compile(r"(?i)predict|preds|result|output")  # likewise
PLACE = re.compile(
    r"(?i)(cam|camera|site|station|trap|batch|part)[ _-]?(\d+|[a-z])"
    r"|\d{3}[a-z_]\w{4}|\d{4}-\d\d(-\d\d)?"  # a camera's own folder, or a date
)
OWNER = "patient|subject|participant|person|lesion|case|specimen|slide|sequence|seq"
IDENTIFIER = re.compile(
    rf"(?i)({OWNER}|pat|pt|p|sub|id|study|series|exam|visit|video|lot)[ _#-]*\d+.*"
    r"|\d+(\.\d+){3,}"  # as DICOM names a study
    r"|(?=.*\d)(?=.*[a-f])[\da-f-]{8,}"  # a hash
)
NOBODY = re.compile(r"(?i)(anon|unknown|none|no[ _-]?id|removed|de-?id)\D*|[\W_0]*")
TASK = re.compile(
    r"(?i)(\d{1,3}|(19|20)\d\d(\d\d){0,2})(\D.*)?"
    r"|(task|t|step|phase|round|batch|session|day|week|month|year|q|v|wave|set|part"
    r"|delivery|upload|import|release|period|season|cycle|campaign|increment)"
    r"([ _-]?\d.*|[ _-][a-z])|(first|second|third|initial|later|old|new)([ _-].*)?"
    r"|(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
    r"|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?"
    r"|spring|summer|autumn|fall|winter)[\W\d_]*"
)
MASK = re.compile(
    r"(?i)(.*[\W_])?(.*mask(s|en)?|ground[ _-]?truths?|gt|seg(s|mentations?)?|labels?"
    r"|annotations?|trimaps?)([\W\d_].*)?|segmentation.*"
)
WAITING = re.compile(
    r"(?i)[\W_]*(not[ _-]?(yet.*|read|sorted|labell?ed|reviewed|checked|classified)"
    r"|(yet|still)?[ _-]?to[ _-]?(do|sort|label|read|review|check|classify|be)"
    r"([ _-].*)?"
    r"|un(sorted|read|reviewed|checked|classified|assigned|annotated|graded|processed"
    r"|categori[sz]ed|tagged|known|sure|certain|identified|labell?ed[ _-].+"
    r"|decided|diagnosed|reported|rated|sortiert)|.+ yet|noch nicht.*|[aà] trier"
    r"|sin (clasificar|etiquetar)|images|imgs|dcim"
    r"|(awaiting|waiting|needs?|pending)([ _-].*)?|for[ _-]review|not sure|tb[dc]"
    r"|inbox|incoming|(new|untitled) folder.*)[\W_]*"
)
SPARE = re.compile(
    r"(?i)[\W_]*(thumbs|thumbnails?|previews?|duplicates?|backups?|deleted|excluded?"
    r"|discard(ed)?|ignored?|do[ _-]?not[ _-]?use|augmented|te?mp|.+ - copy|.+ copy"
    r"|results|outputs?|plots|overlays|predictions)"
)
SPLIT = re.compile(rf"(?i)split|(?<![a-z]){_TESTS}(?![a-z])")
BANNED = re.compile(r"(?i)exclu|ignore|reject|black-?list|skip|remove|delete|discard")


def is_any(name: str, *kinds: re.Pattern[str]) -> bool:
    """Whether a whole name is of one of these kinds."""
    return any(kind.fullmatch(name) for kind in kinds)


def stem(file: str) -> str:
    """A file's name without its folder and its extension."""
    name = file.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def suffix(file: str) -> str:
    """A file's extension in lower case, with its dot."""
    start, dot, end = file.rpartition("/")[2].rpartition(".")
    return dot + end.lower() if start else ""


def folder(file: str) -> str:
    """The path of a file's folder, which is empty at the site's top."""
    return file.rpartition("/")[0]
