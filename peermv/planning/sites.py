"""The links that the hosts of a site share, for all the peers of a job at once."""

from collections.abc import Sequence

import numpy as np

from peermv.arrays import Array
from peermv.links import Host, LinkModel, SiteLink


class Sites:
    """Host i is in site `of[i]`. All sites without a shared link count as one, since nothing parts them."""

    def __init__(self, network: LinkModel, hosts: Sequence[Host]) -> None:
        shared = [site for site, link in enumerate(network.site_links) if link != SiteLink()]
        site = np.array([host.site for host in hosts])
        present, self.of = np.unique(np.where(np.isin(site, shared), site, -1), return_inverse=True)
        links = [network.site_link(one) if one >= 0 else SiteLink() for one in present.tolist()]
        self.count = len(links)
        self.out_byte_s = 1 / np.array([link.uplink_bytes_per_s or np.inf for link in links])
        self.in_byte_s = 1 / np.array([link.downlink_bytes_per_s or np.inf for link in links])

    @property
    def crossing_s(self) -> Array:
        """For how long a byte from one site to another takes up the slower of their links."""
        seconds: Array = np.maximum(self.out_byte_s[:, None], self.in_byte_s) * (1 - np.eye(self.count))
        return seconds

    def busy_s(self, source: Array | int, destination: Array | int, size: Array | float) -> Array:
        """What these messages take of each site's uplink, in the first row, and of its downlink."""
        start, end, sizes = np.broadcast_arrays(self.of[source], self.of[destination], size)
        crossing = (sizes * (start != end)).ravel()
        out, into = (np.bincount(sites.ravel(), crossing, self.count) for sites in (start, end))
        return np.array([out * self.out_byte_s, into * self.in_byte_s])

    def queue_s(self, source: Array | int, destination: Array | int, size: Array | float) -> Array | float:
        """For messages that start together: when the shared links on the way of each have carried all."""
        if self.count == 1:
            return 0.0
        return self.held_up_s(source, destination, self.busy_s(source, destination, size))

    def held_up_s(self, source: Array | int, destination: Array | int, busy_s: Array) -> Array:
        start, end = self.of[source], self.of[destination]
        seconds: Array = np.maximum(busy_s[0, start], busy_s[1, end]) * (start != end)
        return seconds
