"""Modelled links and faults: in virtual time (`cluster`), or in front of real sockets (`emulator`)."""
