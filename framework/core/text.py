"""Finds the encoding of a text file, for tables and YAML alike.

No library call does this job. Statistical detectors misread short files with a few accents. Limited to these
encodings they do better, but they either stop after a sample or hold the whole file in memory, and a table's first
accent may come on its last line. Decoders that go by the byte-order mark take one fallback, where we need two.
"""

import codecs
from typing import BinaryIO

WINDOWS_1252 = "cp1252"


def detect_encoding(file: BinaryIO, fallback: str = WINDOWS_1252) -> str:
    """The file's encoding: UTF-16 if it starts like that, UTF-8 if all of it is valid, and otherwise `fallback`.

    The file is read in blocks from its start. A UTF-8 byte-order mark is left for the caller to skip.
    """
    block = file.read(2**12)
    if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if block.count(0) > len(block) / 4:  # in UTF-16, every ASCII character has a zero byte
        return "utf-16-le" if block[1::2].count(0) > block[::2].count(0) else "utf-16-be"
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        while block:
            decoder.decode(block)
            block = file.read(2**20)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return fallback
    return "utf-8"
