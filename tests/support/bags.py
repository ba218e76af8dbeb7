"""Bags in each container, written by the rosbags and mcap libraries."""

import shutil
import sqlite3

import numpy as np
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

START = 1_700_000_000 * 10**9
MS = 10**6
CUSTOM = "float32 width\nbool closed\nstring state\nuint8[3] leds\ngeometry_msgs/Point[] touches\n"
CONTAINERS = ["ros1", "db3", "mcap", "db3 by file", "mcap by message", "mcap of ros1", "mcap without an index"]


class Bag:
    """Collects messages. Times are milliseconds from `START`."""

    def __init__(self, container="mcap"):
        self.container, self.is_ros1, self.messages = container, "ros1" in container, []
        self.store = get_typestore(Stores.EMPTY)
        self.store.register(get_typestore(Stores.ROS1_NOETIC if self.is_ros1 else Stores.ROS2_HUMBLE).fielddefs)
        self.store.register(get_types_from_msg(CUSTOM, "lab/msg/Gripper"))

    def make(self, kind, **fields):
        return self.store.types[kind.replace("/", "/msg/")](**fields)

    def add(self, topic, kind, received, stamp=None, **fields):
        """`stamp=0` is a header that nobody has filled in."""
        if stamp is not None:
            sec, nanosec = divmod(START + round(stamp * MS) if stamp != 0 else 0, 10**9)
            time = self.make("builtin_interfaces/Time", sec=sec, nanosec=nanosec)
            fields["header"] = self.make(
                "std_msgs/Header", stamp=time, frame_id="", **{"seq": 0} if self.is_ros1 else {}
            )
        self.messages.append((START + round(received * MS), topic, self.make(kind, **fields)))

    def picture(self, topic, received, stamp, pixels, encoding, filling=0, is_bigendian=False):
        stored = pixels.astype(pixels.dtype.newbyteorder(">" if is_bigendian else "<"))
        rows = np.pad(stored.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, filling)), constant_values=9)
        size = {"height": pixels.shape[0], "width": pixels.shape[1], "step": rows.shape[1]}
        more = {"encoding": encoding, "is_bigendian": int(is_bigendian), "data": rows.ravel()}
        self.add(topic, "sensor_msgs/Image", received, stamp, **size, **more)

    def compressed(self, topic, received, stamp, data, format):
        data = np.frombuffer(data, np.uint8)
        self.add(topic, "sensor_msgs/CompressedImage", received, stamp, format=format, data=data)

    def joints(self, topic, received, stamp, positions, **more):
        lists = {"position": list(positions.values()), "velocity": [], "effort": []} | more
        lists = {field: np.array(values, float) for field, values in lists.items()}
        self.add(topic, "sensor_msgs/JointState", received, stamp, name=list(positions), **lists)

    def define(self, kind, definition):
        self.store.register(get_types_from_msg(definition, kind.replace("/", "/msg/")))

    def write(self, path, trailer=b"", as_added=False):
        """Returns the path, with its suffix. `trailer` follows each message. They go by arrival, unless `as_added`."""
        path.parent.mkdir(parents=True, exist_ok=True)
        serialize = self.store.serialize_ros1 if self.is_ros1 else self.store.serialize_cdr
        ordered = self.messages if as_added else sorted(self.messages, key=lambda each: each[0])
        records = [
            (time, topic, each.__msgtype__, bytes(serialize(each, each.__msgtype__)) + trailer)
            for time, topic, each in ordered
        ]
        if self.container in ("mcap of ros1", "mcap without an index"):
            return self._write_mcap(path.with_suffix(".mcap"), records)
        if self.is_ros1:
            writer = rosbag1.Writer(path := path.with_suffix(".bag"))
        else:
            storage, _, compression = self.container.partition(" by ")
            plugin = rosbag2.StoragePlugin.MCAP if storage == "mcap" else rosbag2.StoragePlugin.SQLITE3
            writer = rosbag2.Writer(path, version=8, storage_plugin=plugin)
            if compression:
                writer.set_compression(rosbag2.CompressionMode[compression.upper()], rosbag2.CompressionFormat.ZSTD)
        with writer:
            kinds = {topic: kind for _, topic, kind, _ in records}
            connections = {topic: writer.add_connection(topic, kinds[topic], typestore=self.store) for topic in kinds}
            for time, topic, _, data in records:
                writer.write(connections[topic], time, data)
        return path

    def _write_mcap(self, path, records):
        with path.open("wb") as file:
            is_indexed, channels = self.is_ros1, {}
            writer = McapWriter(file, chunk_size=2000, use_chunking=is_indexed, use_statistics=is_indexed)
            writer.start("ros1" if self.is_ros1 else "ros2")
            for time, topic, kind, data in records:
                if topic not in channels:
                    text = self.store.generate_msgdef(kind, ros_version=1 if self.is_ros1 else 2)[0].encode()
                    name, encoding = (kind.replace("/msg/", "/"), "ros1msg") if self.is_ros1 else (kind, "ros2msg")
                    schema = writer.register_schema(name, encoding, text)
                    channels[topic] = writer.register_channel(topic, "ros1" if self.is_ros1 else "cdr", schema)
                writer.add_message(channels[topic], time, data, time)
            writer.finish()
        return path


def as_of_humble(folder):
    """Splits a bag of SQLite in two, and takes away its definitions and its metadata."""
    (whole,) = folder.glob("*.db3")
    for number, others in enumerate(("> ", "<= ")):
        with sqlite3.connect(shutil.copy(whole, folder / f"{folder.name}_{number}.part")) as part:
            part.execute("DROP TABLE message_definitions")
            part.execute(f"DELETE FROM messages WHERE timestamp {others} {START + 150 * MS}")
        part.close()
    whole.unlink(), (folder / "metadata.yaml").unlink()
    for part in folder.glob("*.part"):
        part.rename(part.with_suffix(".db3"))
