"""The emulator's own messages, by which the submitter plays the links that sites share."""

from peermv.linalg.parcels import Count, Tagged
from peermv.protocol.fields import Amount


class Crossing(Tagged):
    """A worker has a message for a host at another site."""

    destination: Count
    lane: Count
    number: Count
    size_bytes: Count


class Crossed(Tagged):
    """That message has passed the shared links."""

    destination: Count
    lane: Count
    number: Count
    took_s: Amount
