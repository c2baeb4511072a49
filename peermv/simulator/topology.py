"""The links that lie between two hosts."""

from peermv.links import LinkModel
from peermv.simulator.flows import Link


class Topology:
    """Makes each link of a network once, when a route first needs it."""

    def __init__(self, network: LinkModel) -> None:
        self._network = network
        self._links: dict[tuple[str, int], Link] = {}

    def of_hosts(self, source: int, destination: int) -> list[Link]:
        """The sender's uplink and the receiver's downlink."""
        return [
            self._link("uplink", source, self._network.host(source).uplink_bytes_per_s),
            self._link("downlink", destination, self._network.host(destination).downlink_bytes_per_s),
        ]

    def of_sites(self, source: int, destination: int) -> list[Link]:
        """The shared links out of the sender's site and into the receiver's, where there are any."""
        network = self._network
        start, end = network.host(source).site, network.host(destination).site
        if start == end:
            return []
        limits = (
            ("site's uplink", start, network.site_link(start).uplink_bytes_per_s),
            ("site's downlink", end, network.site_link(end).downlink_bytes_per_s),
        )
        return [self._link(kind, site, rate) for kind, site, rate in limits if rate is not None]

    def between(self, source: int, destination: int) -> list[Link]:
        return self.of_hosts(source, destination) + self.of_sites(source, destination)

    def _link(self, kind: str, number: int, bytes_per_s: float) -> Link:
        if (kind, number) not in self._links:
            self._links[kind, number] = Link(bytes_per_s)
        return self._links[kind, number]
