"""Other orders for an object's keys. The standard gives order no meaning, so open schemas get those that are cheap."""

from msgspec.structs import replace

from compile_tier.schemas.objects import Layout

_MAX_ROAMING = 40  # llguidance compares their names in pairs


def orders(layout: Layout) -> list[Layout]:
    """The schema's order, and the one that starts with the keys in `required` as they stand there."""
    names = list(layout.members)
    needed = list(dict.fromkeys([*layout.shape.present(), *(name for name in names if name in layout.required)]))
    required_first = needed + [name for name in names if name not in layout.required]
    return [_ordered(layout, order) for order in ([names] if names == required_first else [names, required_first])]


def _ordered(layout: Layout, names: list[str]) -> Layout:
    """Where any key may follow the last required one, the optional members may come in any order there too.

    One of them may then repeat, as any further key may. So an object with a fixed set of keys keeps its order.
    """
    fixed = max((at + 1 for at, name in enumerate(names) if name in layout.required), default=0)
    is_free = layout.rest is not None and not layout.patterns and len(names) - fixed <= _MAX_ROAMING
    members = {name: layout.members[name] for name in names}
    return replace(layout, members=members, roaming=tuple(names[fixed:]) if is_free else ())
