"""Who reads the batches: threads of the trainer's process, or processes that write into shared memory."""
