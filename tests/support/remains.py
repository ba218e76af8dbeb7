"""All that the files under a folder hold, found without this library's readers."""

import io
import struct
from itertools import accumulate

import av
import fastavro
import pyarrow.parquet as pq
from pypaimon.common.delta_varint_compressor import DeltaVarintCompressor

_VIDEO_FOOTER = struct.Struct("<5IIB")
_OUR_MARKS = (b"\x89pw video", b"\x8aPW FILE")


def stored_videos(folder):
    """Each video of each `.video` file, whether or not a row points to it."""
    for path in sorted(folder.rglob("*.video")):
        data = path.read_bytes()
        sizes = _VIDEO_FOOTER.unpack(data[-_VIDEO_FOOTER.size :])[:5]
        start = len(data) - _VIDEO_FOOTER.size - sum(sizes)
        lengths = list(DeltaVarintCompressor.decompress(data[start : start + sizes[0]]))
        for length, stop in zip(lengths, accumulate(lengths), strict=True):
            if not data.startswith(_OUR_MARKS, stop - length):
                yield data[stop - length : stop]


def stored_frames(folder):
    """The RGB bytes of every frame of those, also of the frames that an edit list hides."""
    frames = []
    for video in stored_videos(folder):
        with av.open(io.BytesIO(video), options={"ignore_editlist": "1"}) as container:
            pictures = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        frames += [picture.transpose(2, 0, 1).tobytes() for picture in pictures]
    return frames


def contents(folder):
    """By path, each file's bytes. Those of Parquet and Avro are followed by their values and statistics, as text."""
    found = {}
    for path in folder.rglob("*"):
        if not path.is_file():
            continue
        data = path.read_bytes()
        if data.startswith(b"PAR1"):
            file = pq.ParquetFile(io.BytesIO(data))
            data += repr([file.read().to_pylist(), file.metadata.to_dict()]).encode()
        elif data.startswith(b"Obj\1"):
            data += repr(list(fastavro.reader(io.BytesIO(data)))).encode()
        found[str(path.relative_to(folder))] = data
    return found


def holding(folder, *planted):
    """For each of those texts or bytes that some file still has, the paths of those files."""
    files = contents(folder)
    found = {}
    for each in planted:
        wanted = each.encode() if isinstance(each, str) else each
        paths = [path for path, data in files.items() if wanted in data]
        if paths:
            found[each] = paths
    return found
