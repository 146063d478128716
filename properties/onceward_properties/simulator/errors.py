"""Errors that blame the adapter, and so say nothing about the scheduler behind it."""


class AdapterError(Exception):
    """The adapter could not be started, or it did not follow the wire protocol."""


class ProgramError(AdapterError):
    """The program cannot be checked as requested. The message is complete without a prefix."""


class ProtocolError(AdapterError):
    """The adapter sent a well-formed message that is invalid in the current state.

    The simulator does not see the bytes on the wire. The target that owns the connection catches
    this error and adds the last lines that were sent and received.
    """
