"""Reads any JSON that PostgreSQL can write, and rounds no number."""

import json
import re
from decimal import Decimal, InvalidOperation

from ._types import Value


def _integer(text: str) -> int | Decimal:
    try:
        return int(text)
    except ValueError:  # more digits than int may read, or print
        return Decimal(text)


def _fraction(text: str) -> Decimal | str:
    try:
        return Decimal(text)
    except InvalidOperation:  # a json column takes any exponent
        return text


_quick = json.JSONDecoder(parse_float=Decimal)
_careful = json.JSONDecoder(parse_float=_fraction, parse_int=_integer)
_spaces = re.compile(r"[ \t\r\n]*")


def loads(data: bytes) -> Value:
    """Return the value, or raise ValueError."""
    text = data.decode()
    try:
        value: Value = _quick.decode(text)
    except json.JSONDecodeError:
        raise
    except (ValueError, InvalidOperation, RecursionError):
        return _Unusual(text).read()
    return value


class _Unusual:
    """Reads huge numbers, and nests without recursion."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def read(self) -> Value:
        whole: list[Value] = []
        unclosed: list[list[Value] | dict[str, Value]] = [whole]
        while True:
            parent = unclosed[-1]
            if isinstance(parent, list):
                parent.append(value := self._begin())
            else:
                name = self._name()
                parent[name] = value = self._begin()
            if isinstance(value, (list, dict)):
                unclosed.append(value)
            while len(unclosed) > 1 and self._take(
                "]" if isinstance(unclosed[-1], list) else "}"
            ):
                unclosed.pop()
            if len(unclosed) == 1:
                self._require(self._skip() == len(self._text))
                return whole[0]
            self._require(unclosed[-1] is value or self._take(","))

    def _begin(self) -> Value:
        """Read a scalar, or the start of an array or an object."""
        if self._take("["):
            return []
        if self._take("{"):
            return {}
        scalar: Value
        scalar, self._at = _careful.raw_decode(self._text, self._at)
        return scalar

    def _name(self) -> str:
        name = self._begin()
        self._require(isinstance(name, str) and self._take(":"))
        return str(name)

    def _take(self, mark: str) -> bool:
        found = self._text.startswith(mark, self._skip())
        self._at += found
        return found

    def _skip(self) -> int:
        if spaces := _spaces.match(self._text, self._at):
            self._at = spaces.end()
        return self._at

    def _require(self, holds: bool) -> None:
        if not holds:
            raise ValueError(f"the JSON is broken at character {self._at}")
