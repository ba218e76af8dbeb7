"""Bags of ROS 1 and 2, and MCAP files. Each is an episode, and each topic a table."""
