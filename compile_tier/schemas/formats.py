"""Regexes for the formats that the finish check asserts. A string must match all of its format's."""

_HEX = "[0-9a-fA-F]"
_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
_YEAR = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"({_YEAR}-{_DAY}|{_LEAP_YEAR}-02-29)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(\.\d+)?([zZ]|[+-]{_CLOCK})"
_HOURS = r"T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)"
_DURATION = rf"P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)({_HOURS})?|{_HOURS}|\d+W)"

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"


def _groups(most: int) -> str:
    return f"({_HEX}{{1,4}}(:{_HEX}{{1,4}}){{0,{most - 1}}})?" if most else ""


_IPV6 = "({})".format(
    "|".join(
        [
            f"({_HEX}{{1,4}}:){{7}}{_HEX}{{1,4}}",
            f"({_HEX}{{1,4}}:){{6}}{_IPV4}",
            f"{_groups(4)}::({_HEX}{{1,4}}:)?{_IPV4}",
            *(f"{_groups(before)}::{_groups(7 - before)}" for before in range(8)),
        ]
    )
)

# Dashes in a label's third and fourth places announce Punycode, which no regex can check.
_LABEL = "[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*"
_HOST = rf"{_LABEL}(\.{_LABEL})*"
_SHORT_LABELS = r"[^.@]{1,63}(\.[^.@]{1,63})*"
_WORD = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"
_EMAIL = (rf"{_WORD}(\.{_WORD})*@{_HOST}", f"[^@]{{1,64}}@{_SHORT_LABELS}", ".{1,254}")
_HOSTNAME = (_HOST, _SHORT_LABELS, ".{1,253}")


def _uri(letters: str, *, relative: bool) -> str:
    def char(more: str) -> str:
        return f"([{letters}0-9._~!$&'()*+,;={more}-]|%{_HEX}{_HEX})"

    path = f"(/{char(':@/')}*)?"
    rooted = rf"//({char(':')}*@)?(\[{_IPV6}\]|{char('')}*)(:\d*)?{path}|/({char(':@')}{char(':@/')}*)?"
    start = f"[a-zA-Z][a-zA-Z0-9+.-]*:({char(':@')}{char(':@/')}*)?"
    scheme = "([a-zA-Z][a-zA-Z0-9+.-]*:)" + "?" * relative
    local = f"|({char('@')}+{path})?" * relative
    return rf"({scheme}({rooted})|{start}{local})(\?{char(':@/?')}*)?(#{char(':@/?')}*)?"


_WORLD_LETTERS = r"a-zA-Z\u00a0-\ud7ff"
_POINTER = "(/([^~/]|~[01])*)*"
_VARIABLE = r"\w+(\.\w+)*(:[1-9]\d{0,3}|\*)?"
_TEMPLATE = rf"([!#$&(-;=?-\[\]_a-z~]|%{_HEX}{_HEX}|\{{[+#./;?&]?{_VARIABLE}(,{_VARIABLE})*\}})*"

# Each admits only valid strings. Rare spellings are left out: leap seconds, year 0, quoted mailboxes.
FORMATS: dict[str, tuple[str, ...]] = {
    "date": (_DATE,),
    "time": (_TIME,),
    "date-time": (f"{_DATE}[tT]{_TIME}",),
    "duration": (_DURATION,),
    "email": _EMAIL,
    "idn-email": _EMAIL,
    "hostname": _HOSTNAME,
    "idn-hostname": _HOSTNAME,
    "ipv4": (_IPV4,),
    "ipv6": (_IPV6,),
    "uuid": (f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",),
    "uri": (_uri("a-zA-Z", relative=False),),
    "uri-reference": (_uri("a-zA-Z", relative=True),),
    "iri": (_uri(_WORLD_LETTERS, relative=False),),
    "iri-reference": (_uri(_WORLD_LETTERS, relative=True),),
    "uri-template": (_TEMPLATE,),
    "json-pointer": (_POINTER,),
    "relative-json-pointer": (rf"(0|[1-9]\d*)(#|{_POINTER})",),
    "regex": (),  # not a regular language
}
