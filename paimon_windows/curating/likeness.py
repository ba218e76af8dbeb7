"""Whether two small pictures show the same, but for compression and the sensor's noise.

Their values are the means of blocks of pixels, from 0 to 255. A thing that moves changes some block by tens.
"""

from __future__ import annotations

import numpy as np

_IMAGE_ERROR = 3.0  # by which a block may differ between two copies of one image
_VIDEO_ERROR = 9.0  # and of a frame of video, which each keyframe and each later frame codes a little differently
_MOST_OF_CONTRAST = 0.15  # that counts as such an error, so that motion is seen in the dark too
_NOISE_QUANTILE = 0.9
_NOISE_PEAK = 5  # times that quantile of all blocks
_MOST_NOISE = 2.5  # beyond the error, as a factor
_COLOUR_WEIGHT = 0.4  # of a single channel beside the brightness, as codecs keep colour less well


def are_alike(first: np.ndarray, second: np.ndarray, is_video: bool) -> bool:
    """Both are `(channels, rows, columns)`."""
    change = first - second
    brightening = change.mean(axis=0)
    if abs(brightening.mean()) > _IMAGE_ERROR:
        return False
    distance = np.maximum(np.abs(brightening), _COLOUR_WEIGHT * np.abs(change).max(axis=0))
    peak = distance.max()

    error = _IMAGE_ERROR
    if is_video:
        error = np.clip(_MOST_OF_CONTRAST * np.ptp(first), _IMAGE_ERROR, _VIDEO_ERROR)
    if not error < peak <= _MOST_NOISE * error:
        return bool(peak <= error)
    # Noise and coarse compression are everywhere, while a thing that moves is in one place.
    return bool(peak <= _NOISE_PEAK * np.quantile(distance, _NOISE_QUANTILE))
