"""Deserializing the images, poses and commands of ROS and Foxglove messages."""

import base64
import json
from collections.abc import Callable
from functools import cache, lru_cache, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from egoview.core.errors import DataError
from egoview.envs.formats.bag_storage import Channel, SerializedMessage, decompress_message
from egoview.envs.formats.ros_images import EncodedImage
from egoview.envs.formats.videos import NANOSECONDS_PER_SECOND

if TYPE_CHECKING:
    from rosbags.typesys.store import Typestore

IMAGE_ROLE = "image"
ODOMETRY_ROLE = "odometry"
POSE_ROLE = "pose"
TF_ROLE = "tf"
TWIST_ROLE = "twist"
ACKERMANN_ROLE = "ackermann"
COMMAND_NAMES = {
    TWIST_ROLE: ("linear_x", "linear_y", "linear_z", "angular_x", "angular_y", "angular_z"),
    ACKERMANN_ROLE: ("steering_angle", "speed"),
}
MISSING_TYPE_DEFINITIONS = {
    "tf2_msgs/msg/TFMessage": "geometry_msgs/TransformStamped[] transforms",
    "tf/msg/tfMessage": "geometry_msgs/TransformStamped[] transforms",
    "ackermann_msgs/msg/AckermannDrive": (
        "float32 steering_angle\nfloat32 steering_angle_velocity\n"
        "float32 speed\nfloat32 acceleration\nfloat32 jerk"
    ),
    "ackermann_msgs/msg/AckermannDriveStamped": (
        "std_msgs/Header header\nackermann_msgs/AckermannDrive drive"
    ),
}
"""The standard types that `rosbags` lacks for ROS 1 or ROS 2."""
MAX_STAMP = 2**62


class Sample(NamedTuple):
    """One image, transform or command.

    Attributes:
        stamp: The nanoseconds in its header, or 0 if it has none.
        frame: The coordinate frame in its header.
        child_frame: The coordinate frame whose pose it is, if it names one.
        values: A pose's x, y, z, qx, qy, qz, qw, or the values of `COMMAND_NAMES`.
        image: The pixels of an image.
    """

    stamp: int
    frame: str = ""
    child_frame: str = ""
    values: tuple[float, ...] = ()
    image: EncodedImage | None = None


def _read_header(message: Any) -> Sample:
    if header := getattr(message, "header", None):
        stamp = header.stamp.sec * NANOSECONDS_PER_SECOND + header.stamp.nanosec
        frame = header.frame_id
    else:
        time = getattr(message, "timestamp", None)
        seconds = getattr(time, "sec", getattr(time, "seconds", 0))
        nanoseconds = getattr(time, "nsec", getattr(time, "nanos", 0))
        stamp = int(seconds) * NANOSECONDS_PER_SECOND + int(nanoseconds)
        frame = getattr(message, "parent_frame_id", getattr(message, "frame_id", ""))
    # tf ignores the leading slash that ROS 1 allowed.
    child_frame = getattr(message, "child_frame_id", "").lstrip("/")
    return Sample(stamp if 0 < stamp < MAX_STAMP else 0, frame.lstrip("/"), child_frame)


def _read_vector(vector: Any, axes: str = "xyz") -> tuple[float, ...]:
    return tuple(float(getattr(vector, axis)) for axis in axes)


def _read_image(message: Any) -> list[Sample]:
    data = base64.b64decode(message.data) if isinstance(message.data, str) else bytes(message.data)
    if hasattr(message, "encoding"):
        size = (int(message.width), int(message.height))
        is_big_endian = bool(getattr(message, "is_bigendian", False))
        encoding = message.encoding.strip().lower()
        image = EncodedImage(encoding, data, size, int(message.step), is_big_endian)
    else:
        image = EncodedImage(message.format.strip().lower(), data)
    return [_read_header(message)._replace(image=image)]


def _read_pose(message: Any) -> list[Sample]:
    pose = getattr(message.pose, "pose", message.pose)
    values = _read_vector(pose.position) + _read_vector(pose.orientation, "xyzw")
    return [_read_header(message)._replace(values=values)]


def _read_transform(message: Any) -> list[Sample]:
    transform = getattr(message, "transform", message)
    values = _read_vector(transform.translation) + _read_vector(transform.rotation, "xyzw")
    return [_read_header(message)._replace(values=values)]


def _read_transforms(message: Any) -> list[Sample]:
    return [sample for transform in message.transforms for sample in _read_transform(transform)]


def _read_twist(message: Any) -> list[Sample]:
    twist = getattr(message, "twist", message)
    values = _read_vector(twist.linear) + _read_vector(twist.angular)
    return [_read_header(message)._replace(values=values)]


def _read_ackermann_drive(message: Any) -> list[Sample]:
    drive = getattr(message, "drive", message)
    return [_read_header(message)._replace(values=(drive.steering_angle, drive.speed))]


class MessageType(NamedTuple):
    """What a message type provides, and the function that extracts it."""

    role: str
    read_samples: Callable[[Any], list[Sample]]


MESSAGE_TYPES = {
    "sensor_msgs/Image": MessageType(IMAGE_ROLE, _read_image),
    "sensor_msgs/CompressedImage": MessageType(IMAGE_ROLE, _read_image),
    "nav_msgs/Odometry": MessageType(ODOMETRY_ROLE, _read_pose),
    "geometry_msgs/PoseStamped": MessageType(POSE_ROLE, _read_pose),
    "geometry_msgs/PoseWithCovarianceStamped": MessageType(POSE_ROLE, _read_pose),
    "geometry_msgs/TransformStamped": MessageType(POSE_ROLE, _read_transform),
    "tf2_msgs/TFMessage": MessageType(TF_ROLE, _read_transforms),
    "tf/tfMessage": MessageType(TF_ROLE, _read_transforms),
    "geometry_msgs/Twist": MessageType(TWIST_ROLE, _read_twist),
    "geometry_msgs/TwistStamped": MessageType(TWIST_ROLE, _read_twist),
    "ackermann_msgs/AckermannDrive": MessageType(ACKERMANN_ROLE, _read_ackermann_drive),
    "ackermann_msgs/AckermannDriveStamped": MessageType(ACKERMANN_ROLE, _read_ackermann_drive),
    "foxglove.RawImage": MessageType(IMAGE_ROLE, _read_image),
    "foxglove.CompressedImage": MessageType(IMAGE_ROLE, _read_image),
    "foxglove.PoseInFrame": MessageType(POSE_ROLE, _read_pose),
    "foxglove.FrameTransform": MessageType(TF_ROLE, _read_transform),
    "foxglove.FrameTransforms": MessageType(TF_ROLE, _read_transforms),
}


def get_channel_role(channel: Channel) -> str | None:
    """Return what a channel provides, or None if its type or serialization is not supported."""
    is_foxglove = channel.type_name.startswith("foxglove.")
    encodings = ("json", "protobuf") if is_foxglove else ("ros1", "cdr")
    if channel.type_name in MESSAGE_TYPES and channel.encoding in encodings:
        return MESSAGE_TYPES[channel.type_name].role
    return None


def read_message_samples(message: SerializedMessage) -> list[Sample]:
    """Return the samples in a message whose channel has a role, or raise `DataError`."""
    read_samples = MESSAGE_TYPES[message.channel.type_name].read_samples
    try:
        deserialize = _create_deserializer(message.channel)
        return read_samples(deserialize(decompress_message(message.data)))
    except Exception:  # The deserializers raise arbitrary exception types.
        raise DataError(f"is not a valid {message.channel.type_name}") from None


@lru_cache(maxsize=256)
def _create_deserializer(channel: Channel) -> Callable[[bytes], Any]:
    if channel.encoding == "json":
        return partial(json.loads, object_hook=lambda fields: SimpleNamespace(**fields))
    if channel.encoding == "protobuf":
        return _create_protobuf_deserializer(channel)
    is_ros1 = channel.encoding == "ros1"
    typestore = _create_typestore(is_ros1)
    deserialize = typestore.deserialize_ros1 if is_ros1 else typestore.deserialize_cdr
    return partial(deserialize, typename=channel.type_name.replace("/", "/msg/"))


@cache
def _create_typestore(is_ros1: bool) -> "Typestore":
    """Return the standard types. Their layouts are fixed, so a bag's definitions are not needed."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    for name, definition in MISSING_TYPE_DEFINITIONS.items():
        if name not in typestore.types:
            typestore.register(get_types_from_msg(definition, name))
    return typestore


def _create_protobuf_deserializer(channel: Channel) -> Callable[[bytes], Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    pool = descriptor_pool.DescriptorPool()
    files = descriptor_pb2.FileDescriptorSet.FromString(channel.schema).file
    message_classes = message_factory.GetMessages(files, pool)
    deserialize: Callable[[bytes], Any] = message_classes[channel.type_name].FromString
    return deserialize
