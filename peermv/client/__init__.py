"""The blocking API: a network, a distributed matrix, and the peers that it starts."""
