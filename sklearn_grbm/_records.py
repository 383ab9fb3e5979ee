"""Private records as plain data: dicts and lists of arrays and built-in types.

A record is a dataclass or a named tuple, and becomes a dict of its fields. No class is named, so
classes may move or be renamed. Where a field may hold one of several kinds, as a block or a codec,
the dict also has that ``"kind"``. The annotations say how to read each field back.
"""

import dataclasses
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints


def kinds(base: Any) -> dict[str, Any]:
    """Return the subclasses that have a ``kind`` of their own, by that name."""
    found = {vars(base)["kind"]: base} if "kind" in vars(base) else {}
    for subclass in base.__subclasses__():
        found |= kinds(subclass)
    return found


def to_plain(value: Any) -> Any:
    """Replace each record, at any depth. Arrays are not copied, and caches are left out."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.init]
    elif not (names := getattr(value, "_fields", [])):
        return [*map(to_plain, value)] if isinstance(value, tuple) else value
    names = ["kind", *names] if hasattr(value, "kind") else names
    return {name: to_plain(getattr(value, name)) for name in names}


def from_plain(annotation: Any, value: Any) -> Any:
    """Undo ``to_plain``, for a value of this type."""
    if isinstance(annotation, UnionType):
        annotation = get_args(annotation)[0]
    if get_origin(annotation) is tuple:
        return tuple(from_plain(get_args(annotation)[0], item) for item in value)
    if not isinstance(value, dict):
        return value
    fields = dict(value)
    record = kinds(annotation)[fields.pop("kind")] if "kind" in fields else annotation
    hints = get_type_hints(record)
    return record(**{name: from_plain(hints[name], item) for name, item in fields.items()})
