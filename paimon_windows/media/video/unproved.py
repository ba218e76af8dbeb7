"""How the quick ways to count, decode and cut a video say that they do not apply to it."""


class Unproved(Exception):
    """It cannot be shown that a video's packets are its frames. Callers then decode it, so users never see this."""


def require(holds: object) -> None:
    if not holds:
        raise Unproved
