"""Exact frames of a video. Frame n is the n-th that decoding the file from its start gives.

Nothing here knows of a table. A video is any `files.VideoFile`, and four things can be done with one:

- `survey.survey` counts its frames and finds its keyframes, before it is stored.
- `indexing.index_video` makes the index by which to seek in it.
- `reader.VideoReader` gives its frames.
- `cutter.Cutter` finds the packets that give exactly some of its frames. The others are encoded again without loss:
  by `excerpts` as videos of their own, for a table, and by `clips` into one MP4 with the packets, for an export.

Time stamps and keyframe flags are never trusted. There are two kinds of index:

- `packets`: an MP4 whose packets are known to be its frames. They go straight from the file into a decoder.
- `checksums`: anything else. It is decoded whole once, and a frame that a seek finds is known by its checksum.
"""

from .pyav import require_av

__all__ = ["require_av"]
