"""One table of settings from several layers, and which layer each value is from."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from headrace.config.layers import Layer
from headrace.config.sifting import ADDING_UP, HOOKS, Key, flatten

_PROVIDER = ("web_search", "provider")


@dataclass(frozen=True, slots=True)
class Value:
    """A key's value, an entry, or one item of a list that adds up."""

    key: Key
    value: Any
    layer: Layer


def merge(layers: Iterable[Layer]) -> list[Value]:
    """The values that stand. `layers` has the lowest first."""
    values: list[Value] = []
    for layer in layers:
        given = [Value(key, value, layer) for key, value in flatten(layer.settings.table)]
        replaced = {each.key for each in given if each.key not in ADDING_UP}.union(layer.settings.withdrawn)
        if len({each.value for each in (*values, *given) if each.key == _PROVIDER}) > 1:
            # One provider's key must not go to another's address.
            replaced |= {("web_search", "base_url"), ("web_search", "api_key_env")}
        values = [each for each in values if each.key not in replaced]
        below = [(each.key, each.value) for each in values]
        values += [each for each in given if (each.key, each.value) not in below]
    return values


def as_table(values: Iterable[Value]) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    for each in values:
        key = HOOKS if each.key[:1] == HOOKS else each.key
        table = whole
        for part in key[:-1]:
            table = table.setdefault(part, {})
        if key == HOOKS or key in ADDING_UP:
            table.setdefault(key[-1], []).append(each.value)
        else:
            table[key[-1]] = each.value
    return whole
