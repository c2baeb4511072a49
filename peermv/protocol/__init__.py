"""Typed messages, their encoding, and the transports that carry them."""
