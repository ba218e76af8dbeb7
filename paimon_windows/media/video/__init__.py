"""Exact frames of a video. Frame n is the n-th that decoding the file from its start gives.

Time stamps and keyframe flags are never trusted. A video is indexed once, in one of two ways:

- `packets`: an MP4 whose packets are known to be its frames. They go straight from the file into a decoder.
- `checksums`: anything else. It is decoded whole once, and a frame that a seek finds is known by its checksum.

Where HEVC has lost a picture, FFmpeg's releases give different frames. `counting` settles which of them count.
"""

from .containers import require_av
from .index import Unproved, VideoFile, VideoIndex

__all__ = ["Unproved", "VideoFile", "VideoIndex", "require_av"]
