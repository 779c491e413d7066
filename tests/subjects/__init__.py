"""Every algorithm's `Subject`. Each module here has a `SUBJECTS` table, which the suite takes up.

The engine's own tests use only the two in `tests.agents`, one for each family.
"""

import importlib
import pkgutil

from tests import agents

EVERY = dict(agents.SUBJECTS)
for _module in pkgutil.iter_modules(__path__):
    EVERY |= importlib.import_module(f"{__name__}.{_module.name}").SUBJECTS
