"""Host buffers, streams, and the copy of a batch to the device."""
