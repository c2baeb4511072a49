"""The errors that users see. A message names the cause and, where there is one, the cure."""

from collections.abc import Iterable


class Error(Exception):
    """The base of every error that peermv raises."""


class InputError(Error, ValueError):
    """A file, an option or an argument can't be used."""


class ShortageError(InputError):
    """The peers have too little memory for a matrix, or for a run on it."""


class NetworkError(Error):
    """A network can't be started, reached or joined."""


class AddressError(NetworkError, InputError):
    """Nothing answers at an address, what does has another token or version, or the port is taken."""


class JobError(Error):
    """A job started and can't finish."""


class JobCancelledError(JobError):
    """Someone cancelled the job."""


class IterationError(JobError):
    """A user's own iteration failed on a peer. The message holds its traceback."""


def require_choice(what: str, value: str, choices: Iterable[str]) -> str:
    """Return `value` as `choices` spells it, or refuse it and list them."""
    valid = list(choices)
    spelled = str(value).strip().lower()
    if spelled not in valid:
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(valid)}.")
    return spelled
