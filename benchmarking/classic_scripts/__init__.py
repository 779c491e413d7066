"""Scripts in the style of AgileRL 2.7.1's users, run unchanged on it and on this library.

Each prints observations through `_observe`. None may depend on a random draw, because the two
libraries draw differently from one seed. To run one on this library:

    python -m benchmarking.classic_scripts.builtin_on_policy
"""

import pkgutil


def script_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]
