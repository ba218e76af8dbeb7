"""Finds the takes worth a look, so that nobody has to watch them all. Only `idle.py` imports torch.

listing.py      list_episodes
summaries.py    a row for each episode, from one pass over the narrow columns
roles.py        which columns are labels, the action, the state, other numbers and cameras
checks.py       the pass over all numbers, which feeds these:
  motion.py       where the robot rests and moves, with `stillness.py` and `velocities.py`
  outliers.py     values far outside those of the other episodes
  frozen.py       pictures that stand still, by a sample of the `footage.py`. `cameras.py` runs it on all cores
idle.py         mark_idle
"""
