"""Undoes a request's Content-Encoding as the body arrives."""

import re
import zlib

from streams.gateway.foreign_formats import binary_format
from streams.gateway.verdict import RefusalError, refusal

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_NO_WRAPPER = -zlib.MAX_WBITS
_MOST_GZIP_MEMBERS = 512  # each costs a copy of the input that follows it
_TELLING_BYTES = 32


def _has_wrapper(start: bytes) -> bool:
    return start.startswith(b"\x1f\x8b") or (start[0] & 0x8F == 8 and int.from_bytes(start[:2], "big") % 31 == 0)


class Inflater:
    """For gzip or deflate. Deflate may lack its zlib wrapper, as .NET's DeflateStream writes it."""

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._start = b""
        self._members = 0
        self._member = zlib.decompressobj(_GZIP_OR_ZLIB)

    def inflate(self, data: bytes, most: int) -> bytes:
        """Stops at `most` bytes, after which the body is of no use. Raises RefusalError."""
        earlier = self._start
        self._start += data[: _TELLING_BYTES - len(earlier)]
        if len(earlier) < 2:  # it takes two bytes to tell whether there is a wrapper
            if len(data := earlier + data) < 2:
                return b""
            if self._encoding == "deflate" and not _has_wrapper(data):
                self._member = zlib.decompressobj(_NO_WRAPPER)
        inflated = bytearray()
        while data and len(inflated) < most:
            if self._member.eof:  # gzip may have several members
                self._members += 1
                if self._members >= _MOST_GZIP_MEMBERS:
                    raise self._refusal(f"it has over {_MOST_GZIP_MEMBERS} members")
                self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                inflated += self._member.decompress(data, most - len(inflated))
            except zlib.error as error:
                raise self._refusal(self._damage(str(error).rpartition(": ")[2])) from None
            data = self._member.unused_data
        return bytes(inflated)

    def finish(self) -> None:
        """Raises RefusalError if the stream is not complete."""
        if self._start and not self._member.eof:
            raise self._refusal("it ends too soon. Close the compressor before you take its output")

    def _damage(self, zlib_says: str) -> str:
        if zlib_says not in ("incorrect header check", "unknown compression method"):
            return f"its compressed data is damaged ({zlib_says})"
        if self._members:
            return "other bytes follow the end of the compressed data"
        if self._start.startswith(b"\x1f\xef\xbf\xbd"):
            return "its bytes were decoded as text on the way. Send them as binary"
        return "it lacks the gzip header. For deflate with no wrapper, send Content-Encoding: deflate"

    def _refusal(self, cause: str) -> RefusalError:
        if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', self._start):
            cause = "it is plain JSON. Compress it, or leave out Content-Encoding"
        elif len(self._start) > 1 and not _has_wrapper(self._start) and (other := binary_format(self._start)):
            cause = other.what
        return refusal("request.invalid", f"The body is not valid {self._encoding}: {cause}.")
