"""Arrays that peers on one machine pass by name."""


class SharedMemory:
    pass
