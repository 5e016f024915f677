"""Keeps Ctrl-C from leaving one of torch's function modes, such as a transform's seeding, on the user's thread."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")

# Torch has no public way to read or set its stack of modes.
_OVERRIDES: Any = torch.overrides


def keeping_modes(work: Callable[..., Result], *arguments: Any) -> Result:
    modes = _OVERRIDES._get_current_function_mode_stack()
    # The user may be loading a batch while they handle an earlier interrupt.
    handled = sys.exception()
    try:
        return work(*arguments)
    except BaseException as error:
        # Modes are pushed and popped in Python, so an interrupt can leave one too many or too few.
        for _ in _OVERRIDES._get_current_function_mode_stack():
            _OVERRIDES._pop_mode()
        for mode in modes:
            _OVERRIDES._push_mode(mode)
        # With one too few, leaving the mode fails, and that error hides the interrupt.
        cause = error.__context__
        while isinstance(cause, Exception):
            cause = cause.__context__
        if isinstance(cause, KeyboardInterrupt) and cause is not handled:
            raise cause from None
        raise
