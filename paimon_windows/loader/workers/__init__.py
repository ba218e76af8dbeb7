"""The workers that make batches: threads of the trainer, or processes.

both kinds         choice (how many, and which), work (what they do), shifts (how a pass keeps them busy)
threads            threads
processes
  in the trainer   process_workers, over processes (start, pipes and end) and slot_pool
  on the far side  supervisor, which forks the workers, and serving
  between the two  protocol (what is said), messages (how it is written), arena (where), notices (warnings and logs)
"""
