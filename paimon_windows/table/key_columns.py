"""The names of the columns that say which frame a row is, as LeRobot spells them."""

EPISODE = "episode_index"
FRAME = "frame_index"  # counts from 0 in each episode
INDEX = "index"  # counts through the whole table
TIMESTAMP = "timestamp"  # the seconds since the episode began
TASK_INDEX = "task_index"  # the number of the robot's instruction
SUBTASK_INDEX = "subtask_index"
BAG = "bag_id"  # a random number, by which the frames of a bag find the rows of its topics
SOURCE_EPISODE = "source_episode"  # the number that an episode had where it was copied, imported or exported from
ROW_ID = "_ROW_ID"  # Paimon's own, in a table with row tracking. No edit or compaction of ours changes it
