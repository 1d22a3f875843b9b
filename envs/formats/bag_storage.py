"""Reading the serialized messages of a ROS 1 bag, a ROS 2 SQLite database or an MCAP file.

The files are read in one pass, without their indexes. The readers of `rosbags` need those, and a
recording that was interrupted has none. They also refuse MCAP files of any profile but ROS 2.
"""

import io
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, NamedTuple, cast

from egoview.core.cache.directories import (
    explain_disk_full,
    get_writable_cache_root,
    require_disk_space,
)
from egoview.core.errors import DataError, UsageError
from egoview.envs.formats.filesystem import open_file
from egoview.envs.formats.videos import NANOSECONDS_PER_SECOND

ROS1_MAGIC = b"#ROSBAG V2.0\n"
MCAP_MAGIC = b"\x89MCAP0\r\n"
SQLITE_MAGIC = b"SQLite format 3\0"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAX_RECORD_BYTES = 2**30
"""The limit on a message or a chunk. Recorders write chunks of about a megabyte."""
COPY_BLOCK_BYTES = 2**24

ROS1_MESSAGE_OPCODE = 2
ROS1_BAG_HEADER_OPCODE = 3
ROS1_CHUNK_OPCODE = 5
ROS1_CONNECTION_OPCODE = 7
MCAP_FOOTER_OPCODE = 2
MCAP_SCHEMA_OPCODE = 3
MCAP_MESSAGE_OPCODE = 5
MCAP_CHUNK_OPCODE = 6
MCAP_DATA_END_OPCODE = 15


class Channel(NamedTuple):
    """A topic and the format of its messages.

    Attributes:
        topic: The topic's name.
        type_name: The message type, such as "sensor_msgs/Image" or "foxglove.RawImage".
        encoding: The serialization: "ros1", "cdr", "json", "protobuf" or another.
        schema: The type's definition, if the file is MCAP.
    """

    topic: str
    type_name: str
    encoding: str
    schema: bytes = b""


class SerializedMessage(NamedTuple):
    """A message's channel, the nanoseconds at which the recorder received it, and its bytes."""

    channel: Channel
    receive_time: int
    data: bytes


type ChannelFilter = Callable[[Channel], bool]
type DamageHandler = Callable[[str], None]


def read_serialized_messages(
    path: Path, is_selected: ChannelFilter, on_damage: DamageHandler
) -> Iterator[SerializedMessage]:
    """Yield the messages of the selected channels, in the order of the file.

    Args:
        path: The file, which may be compressed with zstd.
        is_selected: Called for each channel.
        on_damage: Called with the cause if a part of the file is unreadable, and is left out.

    Raises:
        DataError: The file is not a bag.
    """
    with _open_decompressed(path, on_damage) as (file, file_path):
        magic = file.read(len(SQLITE_MAGIC))
        if magic.startswith(ROS1_MAGIC):
            file.seek(len(ROS1_MAGIC))
            messages = _Ros1Scanner(is_selected, on_damage).scan(file)
        elif magic.startswith(MCAP_MAGIC):
            file.seek(len(MCAP_MAGIC))
            messages = _McapScanner(is_selected, on_damage).scan(file)
        elif magic == SQLITE_MAGIC:
            messages = _scan_database(file_path, is_selected)
        else:
            raise DataError(
                "is not a ROS 1 bag of version 2.0, a ROS 2 bag or an MCAP file"
                if magic
                else "is empty"
            )
        with _report_damage(on_damage):
            yield from messages


def decompress_message(data: bytes) -> bytes:
    """Return a ROS 2 message's bytes, which the recorder may have compressed one by one."""
    return _decompress(data, "zstd") if data.startswith(ZSTD_MAGIC) else data


@contextmanager
def _report_damage(on_damage: DamageHandler) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except EOFError:
        on_damage("is truncated")
    except DataError as error:
        on_damage(str(error))
    except Exception as error:  # Each decompressor, and SQLite, has its own exception types.
        on_damage(f"is corrupt ({error})")


@contextmanager
def _open_decompressed(path: Path, on_damage: DamageHandler) -> Iterator[tuple[IO[bytes], Path]]:
    """Open `path`, or a decompressed temporary copy of it, since SQLite needs a real file."""
    with open_file(path) as file:
        is_compressed = file.read(len(ZSTD_MAGIC)) == ZSTD_MAGIC
        file.seek(0)
        if not is_compressed:
            yield file, path
            return
        cache_root = get_writable_cache_root()
        with tempfile.TemporaryDirectory(dir=cache_root, prefix=".bag") as directory:
            copy_path = Path(directory, "bag")
            with copy_path.open("w+b") as copy:
                decompressor = _open_decompressor(file, "zstd")
                with _report_damage(on_damage), explain_disk_full(cache_root):
                    while block := decompressor.read1(COPY_BLOCK_BYTES):
                        require_disk_space(cache_root, len(block), path.name, announce=False)
                        copy.write(block)
                copy.seek(0)
                yield copy, copy_path


def _open_decompressor(file: IO[bytes], compression: str) -> io.BufferedIOBase:
    if compression == "bz2":
        import bz2

        return bz2.BZ2File(file)
    if compression == "lz4":
        import lz4.frame

        return cast("io.BufferedIOBase", lz4.frame.LZ4FrameFile(file))
    if compression == "zstd":
        # The standard library's module, or its backport.
        from rosbags.rosbag2.reader import zstd

        return zstd.ZstdFile(file)
    raise DataError(f"uses the compression {compression!r}, expected bz2, lz4 or zstd")


def _decompress(data: bytes, compression: str) -> bytes:
    if compression in ("", "none"):
        return data
    decompressor = _open_decompressor(io.BytesIO(data), compression)
    output = io.BytesIO()
    while block := decompressor.read1(COPY_BLOCK_BYTES):
        output.write(block)
        _validate_record_size(output.tell())
    return output.getvalue()


def _validate_record_size(byte_count: int) -> None:
    if byte_count > MAX_RECORD_BYTES:
        raise DataError(f"has a record of more than the limit of {MAX_RECORD_BYTES:,} bytes")


def _read_exactly(file: IO[bytes], byte_count: int) -> bytes:
    _validate_record_size(byte_count)
    data = file.read(byte_count)
    if len(data) < byte_count:
        raise EOFError
    return data


def _read_integer(file: IO[bytes], byte_count: int) -> int:
    return int.from_bytes(_read_exactly(file, byte_count), "little")


def _read_field(file: IO[bytes]) -> bytes:
    """Read bytes that follow their 32-bit count."""
    return _read_exactly(file, _read_integer(file, 4))


def _read_string(file: IO[bytes]) -> str:
    return _read_field(file).decode(errors="replace")


def _create_channel(topic: str, type_name: str, encoding: str, schema: bytes = b"") -> Channel:
    return Channel(topic, type_name.replace("/msg/", "/"), encoding, schema)


class _Scanner:
    """The state of one pass over a file: its selected channels by id."""

    def __init__(self, is_selected: ChannelFilter, on_damage: DamageHandler) -> None:
        self._is_selected = is_selected
        self._on_damage = on_damage
        self._channels: dict[int, Channel] = {}

    def _add_channel(self, channel_id: int, channel: Channel) -> None:
        if self._is_selected(channel):
            self._channels[channel_id] = channel


class _Ros1Scanner(_Scanner):
    def scan(self, file: IO[bytes], is_chunk: bool = False) -> Iterator[SerializedMessage]:
        index_position = None
        while size_bytes := file.read(4):
            header = self._parse_header(_read_exactly(file, int.from_bytes(size_bytes, "little")))
            byte_count = _read_integer(file, 4)
            opcode = header[b"op"][0]
            if opcode == ROS1_CHUNK_OPCODE and not is_chunk:
                compression = header[b"compression"].decode()
                # The records of an uncompressed chunk follow inline, also if it was never closed.
                if compression != "none":
                    chunk = _read_exactly(file, byte_count)
                    with _report_damage(self._on_damage):
                        yield from self.scan(io.BytesIO(_decompress(chunk, compression)), True)
                continue
            data = _read_exactly(file, byte_count)
            channel_id = int.from_bytes(header.get(b"conn", b""), "little")
            if opcode == ROS1_MESSAGE_OPCODE and channel_id in self._channels:
                seconds, nanoseconds = struct.unpack("<II", header[b"time"])
                receive_time = seconds * NANOSECONDS_PER_SECOND + nanoseconds
                yield SerializedMessage(self._channels[channel_id], receive_time, data)
            elif opcode == ROS1_CONNECTION_OPCODE:
                type_name = self._parse_header(data)[b"type"].decode()
                topic = header[b"topic"].decode()
                self._add_channel(channel_id, _create_channel(topic, type_name, "ros1"))
            elif opcode == ROS1_BAG_HEADER_OPCODE:
                if header.get(b"encryptor", b"rosbag/NoEncryptor") != b"rosbag/NoEncryptor":
                    raise DataError("is encrypted")
                index_position = int.from_bytes(header[b"index_pos"], "little")
        if not is_chunk and not 0 < (index_position or 0) <= file.tell():
            raise EOFError

    @staticmethod
    def _parse_header(data: bytes) -> dict[bytes, bytes]:
        fields = {}
        file = io.BytesIO(data)
        while file.tell() < len(data):
            name, _, value = _read_field(file).partition(b"=")
            fields[name] = value
        return fields


class _McapScanner(_Scanner):
    def __init__(self, is_selected: ChannelFilter, on_damage: DamageHandler) -> None:
        super().__init__(is_selected, on_damage)
        self._schemas: dict[int, tuple[str, bytes]] = {}

    def scan(self, file: IO[bytes], is_chunk: bool = False) -> Iterator[SerializedMessage]:
        while opcode_bytes := file.read(1):
            opcode = opcode_bytes[0]
            if opcode in (MCAP_DATA_END_OPCODE, MCAP_FOOTER_OPCODE):
                return
            if opcode == 0:  # After a power failure, a file can end in zeros.
                raise EOFError
            byte_count = _read_integer(file, 8)
            if not MCAP_SCHEMA_OPCODE <= opcode <= MCAP_CHUNK_OPCODE:
                file.seek(byte_count, io.SEEK_CUR)
                continue
            record = io.BytesIO(_read_exactly(file, byte_count))
            if opcode == MCAP_MESSAGE_OPCODE:
                channel_id, _, receive_time, _ = struct.unpack("<HIqq", _read_exactly(record, 22))
                if channel_id in self._channels:
                    yield SerializedMessage(self._channels[channel_id], receive_time, record.read())
            elif opcode != MCAP_CHUNK_OPCODE:
                self._add_definition(opcode, record)
            elif not is_chunk:
                with _report_damage(self._on_damage):
                    yield from self.scan(self._open_chunk(record), True)
        if not is_chunk:
            raise EOFError

    def _add_definition(self, opcode: int, record: IO[bytes]) -> None:
        record_id = _read_integer(record, 2)
        if opcode == MCAP_SCHEMA_OPCODE:
            type_name = _read_string(record)
            _read_string(record)  # The schema's encoding follows from that of the messages.
            self._schemas[record_id] = (type_name, _read_field(record))
        else:
            type_name, schema = self._schemas.get(_read_integer(record, 2), ("", b""))
            topic = _read_string(record)
            encoding = _read_string(record)
            self._add_channel(record_id, _create_channel(topic, type_name, encoding, schema))

    @staticmethod
    def _open_chunk(record: IO[bytes]) -> IO[bytes]:
        import zlib

        *_, checksum = struct.unpack("<QQQI", _read_exactly(record, 28))
        compression = _read_string(record)
        data = _decompress(_read_exactly(record, _read_integer(record, 8)), compression)
        if checksum and zlib.crc32(data) != checksum:
            raise DataError("has a chunk with a wrong checksum")
        return io.BytesIO(data)


def _scan_database(path: Path, is_selected: ChannelFilter) -> Iterator[SerializedMessage]:
    import sqlite3

    # An immutable database needs no lock files beside it, but its write-ahead log is ignored.
    log_path = Path(f"{path}-wal")
    mode = "mode=ro" if log_path.is_file() and log_path.stat().st_size else "immutable=1"
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)) as database:
        # Otherwise SQLite refuses a file that is shorter than its header declares.
        database.execute("PRAGMA writable_schema = ON")
        topic_rows = database.execute("SELECT id, name, type, serialization_format FROM topics")
        channels = {
            topic_id: _create_channel(str(topic), str(type_name), str(encoding))
            for topic_id, topic, type_name, encoding in topic_rows
        }
        topic_ids = [int(key) for key, channel in channels.items() if is_selected(channel)]
        message_rows = database.execute(
            "SELECT topic_id, timestamp, data FROM messages "
            f"WHERE topic_id IN ({', '.join(map(str, topic_ids))}) ORDER BY rowid"
        )
        for topic_id, receive_time, data in message_rows:
            yield SerializedMessage(channels[topic_id], int(receive_time), data)
