"""Pictures and video: decoding, encoding, cutting and muxing. It is given bytes, and knows of no table."""
