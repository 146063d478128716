"""icontract's decorators, behind one switch.

Contracts are checked unless the environment variable `ONCEWARD_CONTRACTS` is `0` when this module
is first imported. A disabled decorator returns its function unchanged, so it costs nothing.
"""

import os
from functools import partial

import icontract

ENABLED = os.environ.get("ONCEWARD_CONTRACTS") != "0"

require = partial(icontract.require, enabled=ENABLED)
ensure = partial(icontract.ensure, enabled=ENABLED)
# By default icontract also checks an invariant around every method, including `__eq__`. The
# documents are immutable, so this restricts the check to construction and assignment.
invariant = partial(
    icontract.invariant, enabled=ENABLED, check_on=icontract.InvariantCheckEvent.SETATTR
)
