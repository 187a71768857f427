"""JSON that keeps every number's value, so that a snapshot can be read, changed and sent back."""

from decimal import Decimal
from typing import Any

import msgspec

Json = dict[str, Any]


def _number(text: str) -> float | Decimal:
    """A float wherever it would be written back as the same value."""
    nearest, exact = float(text), Decimal(text)
    return nearest if Decimal(repr(nearest)) == exact else exact


decode = msgspec.json.Decoder(float_hook=_number).decode
encode = msgspec.json.Encoder(decimal_format="number").encode
