"""More orders for an object's keys. The standard gives order no meaning, so open schemas get the cheap ones."""

from collections.abc import Collection

from msgspec.structs import replace

from compile_tier.schemas.objects import Layout
from compile_tier.schemas.patterns import matcher

_MAX_ROAMING = 64  # llguidance compares their names in pairs
_MAX_SPELLED = 1000  # characters, in the names that one regex leaves out
MAX_NAME = 70  # that regex nests once for each character


def orders(layout: Layout) -> list[Layout]:
    """The schema's order, and the one that starts with the keys in `required` as they stand there."""
    names = list(layout.members)
    needed = dict.fromkeys([*layout.shape.present(), *(name for name in names if name in layout.required)])
    required_first = [*needed, *(name for name in names if name not in needed)]
    return [_ordered(layout, each) for each in ([names] if names == required_first else [names, required_first])]


def can_leave_out(names: Collection[str]) -> bool:
    """Whether a regex for all other names is small enough."""
    return sum(map(len, names)) <= _MAX_SPELLED and all(len(name) <= MAX_NAME for name in names)


def _ordered(layout: Layout, names: list[str]) -> Layout:
    """Lets the optional members after the last required one come in any order. One may then repeat."""
    fixed = max((at + 1 for at, name in enumerate(names) if name in layout.required), default=0)
    layout = replace(layout, members={name: layout.members[name] for name in names})
    roaming = tuple(names[fixed:])
    if not roaming or len(roaming) > _MAX_ROAMING:
        return layout
    if layout.rest is not None:
        is_free = not layout.patterns and can_leave_out(roaming)
    elif layout.patterns:
        is_free = not any(any(map(matcher(regex), roaming)) for regex, _ in layout.patterns)
    else:  # the object must still end, and llguidance can count keys only if the others are all required
        is_free = len(roaming) > 1 and fixed == len(layout.required)
        layout = replace(layout, most=len(names)) if is_free else layout
    return replace(layout, roaming=roaming) if is_free else layout
