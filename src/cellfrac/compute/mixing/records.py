"""TFRecord files of `tf.train.Example`, written and read without TensorFlow.

Every record holds two byte strings of a fixed length, so all but those and the checksum is the same in each.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import google_crc32c
import numpy as np

EXPRESSION, SHARES = "expression", "shares"


def _checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _field(number: int, length: int) -> bytes:
    """The head of a protocol buffer's length-delimited field."""
    head = [number << 3 | 2]
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length])


def _feature_head(name: str, size: int) -> bytes:
    """All that comes before the `size` bytes of a feature's one value."""
    head = b""
    for number in (1, 1, 2):  # BytesList.value, Feature.bytes_list, the map entry's value
        head = _field(number, len(head) + size) + head
    head = _field(1, len(name)) + name.encode() + head
    return _field(1, len(head) + size) + head


def _blank_record(genes: int, labels: int) -> np.ndarray:
    first, second = _feature_head(EXPRESSION, 2 * genes), _feature_head(SHARES, 4 * labels)
    values = 2 * genes + len(second) + 4 * labels
    first = _field(1, len(first) + values) + first
    length = struct.pack("<Q", len(first) + values)
    layout = [
        ("length", "V8"),
        ("length_checksum", "<u4"),
        ("first_head", f"V{len(first)}"),
        (EXPRESSION, "<f2", (genes,)),
        ("second_head", f"V{len(second)}"),
        (SHARES, "<f4", (labels,)),
        ("checksum", "<u4"),
    ]
    return np.array([(length, _checksum(length), first, 0, second, 0, 0)], dtype=layout)


def record_size(genes: int, labels: int) -> int:
    return _blank_record(genes, labels).itemsize


def as_float16(values: np.ndarray) -> np.ndarray:
    """Round float32 values, NaN or from 0 to 65,000, by their bits. NumPy's cast takes up to 20 times as long."""
    bits = values.view(np.uint32) & 0x7FFFFFFF
    bits += 1 << 12
    bits >>= 13
    bias = (127 - 15) << 10
    np.clip(bits, bias, bias + 0x7E00, out=bits)
    bits -= bias
    return bits.astype(np.uint16).view(np.float16)


def write_records(path: Path, blocks: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
    records = None
    with path.open("wb") as file:
        for expression, shares in blocks:
            if records is None or len(records) != len(shares):
                records = _blank_record(expression.shape[1], shares.shape[1]).repeat(len(shares))
            records[EXPRESSION], records[SHARES] = as_float16(expression), shares
            raw = records.view(np.uint8).reshape(len(records), -1)
            records["checksum"] = [_checksum(record[12:-4].tobytes()) for record in raw]
            file.write(raw.data)


def read_records(file: BinaryIO, genes: int, labels: int, count: int = -1) -> tuple[np.ndarray, np.ndarray]:
    layout = _blank_record(genes, labels).dtype
    records = np.frombuffer(file.read(max(-1, count * layout.itemsize)), dtype=layout)
    return records[EXPRESSION].astype(np.float32), records[SHARES].copy()
