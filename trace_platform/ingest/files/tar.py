"""The members of a tar stream.

`tarfile` parses each header, but does not drive: it ends quietly at a damaged or missing header,
and reads an extended header of any size into memory.
"""

import re
import tarfile
from collections.abc import Iterator

from trace_platform.errors import InvalidInputError
from trace_platform.ingest.files.streams import Stream

_BLOCK = tarfile.BLOCKSIZE
_MAX_EXTENDED_HEADER_BYTES = 2**20
_PAX_FIELD = re.compile(rb"^\d+ (path|size)=(.*)$", re.MULTILINE)
_FILE_TYPES = (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.CONTTYPE, tarfile.GNUTYPE_SPARSE)


def is_tar(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ")


def members(archive: Stream) -> Iterator[tuple[str, Stream]]:
    """Each regular file's name and content. Links are not followed, and nothing is written."""
    extended: dict[bytes, bytes] = {}
    closed = False
    while block := archive.read(_BLOCK):
        # Archives may be concatenated, so the blocks of zeros that close one are not the end.
        if closed := not any(block):
            continue
        try:
            header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
            size = int(extended.get(b"size", header.size))
        except (tarfile.HeaderError, ValueError) as error:
            raise InvalidInputError(f"the tar archive is damaged ({error})") from None
        if header.type in (tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK):
            extended |= _extended_header(archive, header)
            continue
        name = extended.get(b"path", b"").decode(errors="replace") or header.name
        extended = {}
        content = archive.chunks(size)
        if header.type in _FILE_TYPES:
            yield name, Stream(content)
        for _ in content:
            pass
        archive.skip(-size % _BLOCK)
    if not closed:
        raise InvalidInputError("the tar archive is cut short")


def _extended_header(archive: Stream, header: tarfile.TarInfo) -> dict[bytes, bytes]:
    if not 0 <= header.size <= _MAX_EXTENDED_HEADER_BYTES:
        raise InvalidInputError("the tar archive has an extended header of more than 1 MiB")
    data = archive.read(header.size)
    archive.skip(-header.size % _BLOCK)
    if header.type == tarfile.GNUTYPE_LONGNAME:
        return {b"path": data.rstrip(b"\0")}
    return dict(_PAX_FIELD.findall(data))
