"""Checks a Parquet file's footer against its page headers, by which pyarrow allocates, and which it does not show.

A header is the struct PageHeader of parquet.thrift, in Thrift's compact protocol.
"""

import io
from typing import IO, Any

import pyarrow.parquet as pq

from app.tabular.formats.parquet_sizes import column_chunks

MAX_PAGES = 20_000
MAX_PAGE_BYTES = 32 * 2**20

_TRUE, _FALSE, _I32, _I64, _BINARY, _STRUCT = 1, 2, 5, 6, 8, 12
_KIND, _UNPACKED_SIZE, _STORED_SIZE, _COUNT = 1, 2, 3, 1
_DICTIONARY_PAGE = 2
# For each kind of page: the field with its own header, and that one's field for the encoding.
_OWN_HEADER = {0: (5, 2), _DICTIONARY_PAGE: (7, 2), 3: (8, 4)}
# PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY and BYTE_STREAM_SPLIT. The delta encodings state sizes of their own.
_BOUNDED_ENCODINGS = {0, 2, 3, 8, 9}


def footer_bounds_memory(file: IO[bytes], metadata: pq.FileMetaData) -> bool:
    """Whether a file with no nested columns is sure to decode to no more than its footer says. False for any doubt."""
    pages = 0
    try:
        for place in range(metadata.num_row_groups):
            group, unpacked = metadata.row_group(place), 0
            if not group.num_rows:
                return False
            for chunk in column_chunks(metadata, place):
                sizes = _page_sizes(file, chunk, group.num_rows)
                pages, unpacked = pages + len(sizes), unpacked + sum(sizes)
                if pages > MAX_PAGES or unpacked > group.total_byte_size:
                    return False
    except (ValueError, LookupError, TypeError, OSError, OverflowError):
        return False
    return True


def _page_sizes(file: IO[bytes], chunk: Any, rows: int) -> list[int]:
    """The unpacked bytes of each page of a column in a row group."""
    start = chunk.data_page_offset
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
        start = chunk.dictionary_page_offset
    file.seek(start)
    sizes: list[int] = []
    values = 0
    while values < rows and len(sizes) <= MAX_PAGES:
        header = _struct(file, depth=3)
        own, encoding = _OWN_HEADER[header[_KIND]]
        size, count, is_dictionary = header[_UNPACKED_SIZE], header[own][_COUNT], header[_KIND] == _DICTIONARY_PAGE
        if size > MAX_PAGE_BYTES or header[own][encoding] not in _BOUNDED_ENCODINGS:
            raise ValueError("a page may decode to any size")
        if is_dictionary and (sizes or count > size):
            raise ValueError("a dictionary comes late, or has more values than bytes")
        sizes.append(size)
        values += 0 if is_dictionary else count
        file.seek(header[_STORED_SIZE], io.SEEK_CUR)
    if not values == rows == chunk.num_values:
        raise ValueError("the counts of values differ")
    return sizes


def _struct(file: IO[bytes], depth: int) -> dict[int, Any]:
    """Its 32-bit integers, none of which is negative in a page header, and its structs, by their fields' numbers."""
    fields: dict[int, Any] = {}
    number = 0
    while head := file.read(1)[0]:
        step, kind = divmod(head, 16)
        number += step
        if not step or number > 15:
            raise ValueError("the fields are out of order, or unknown")
        if kind == _STRUCT and depth > 1:
            fields[number] = _struct(file, depth - 1)
        elif kind == _I32:
            fields[number], is_negative = divmod(_varint(file), 2)
            # Field 4 of the outermost struct is a checksum.
            if (is_negative and (depth, number) != (3, 4)) or fields[number] >= 2**31:
                raise ValueError("an integer is out of range")
        elif kind == _I64:
            _varint(file)
        elif kind == _BINARY:
            file.seek(_varint(file), io.SEEK_CUR)
        elif kind not in (_TRUE, _FALSE):
            raise ValueError("no page header has such a field")
    return fields


def _varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("an integer is too long")
