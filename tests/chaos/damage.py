"""Damages a record in a broker's log file, as a failing disk would."""

from functools import partial
from pathlib import Path


def flip_bit(kafka_data_folder, topic, partition, text):
    """Flips the lowest bit of the first byte of `text`, where it last stands. Returns a function that undoes it.

    The folder is the broker's `log.dirs`. The text, a string or bytes, must have been written uncompressed.
    """
    wanted = text.encode() if isinstance(text, str) else text
    folder = Path(kafka_data_folder, f"{topic}-{partition}")
    for segment in sorted(folder.glob("*.log"), reverse=True):
        if (position := segment.read_bytes().rfind(wanted)) >= 0:
            _write_byte(segment, position, wanted[0] ^ 1)
            return partial(_write_byte, segment, position, wanted[0])
    raise AssertionError(f"{text!r} is in no log file of {folder}")


def _write_byte(segment, position, value):
    with segment.open("r+b") as file:
        file.seek(position)
        file.write(bytes([value]))
