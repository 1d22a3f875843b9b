"""The units of time, angle and length that logs may use."""

import math
from typing import Literal, NamedTuple

type Quantity = Literal["time", "angle", "length"]


class Unit(NamedTuple):
    """What a unit measures, and its size in seconds, radians or meters."""

    quantity: Quantity
    scale: float


_UNIT_SPELLINGS = {
    Unit("time", 1.0): "s sec secs second seconds",
    Unit("time", 1e-3): "ms msec millis milliseconds",
    Unit("time", 1e-6): "us µs usec micros microseconds",
    Unit("time", 1e-9): "ns nsec nanos nanoseconds",
    Unit("time", 86400.0): "days",
    Unit("angle", math.pi / 180): "deg degs degree degrees °",
    Unit("angle", 1.0): "rad rads radian radians",
    Unit("length", 1.0): "m metre metres meter meters",
    Unit("length", 0.01): "cm",
    Unit("length", 0.001): "mm",
}
UNITS_BY_NAME = {name: unit for unit, names in _UNIT_SPELLINGS.items() for name in names.split()}
