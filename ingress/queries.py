"""A request's query string, as a struct."""

from typing import TypeVar

import msgspec
from aiohttp import web

from streams.gateway.verdict import quote, refusal

Q = TypeVar("Q", bound=msgspec.Struct)


def query_of(request: web.Request, shape: type[Q]) -> Q:
    """Raises RefusalError."""
    given = dict(request.query)
    try:
        "".join([*given, *given.values()]).encode()
        if repeated := [name for name in given if len(request.query.getall(name)) > 1]:
            raise refusal("request.invalid", f"The parameter {quote(repeated[0])} is given twice.")
        return msgspec.convert(given, shape, strict=False)
    except UnicodeEncodeError:
        raise refusal("request.invalid", "The query is not UTF-8.") from None
    except (ValueError, OverflowError) as error:
        raise refusal("request.invalid", f"The query does not fit this route: {str(error)[:300]}.") from None
