"""Run a module of this package on one library: `python -I launch.py LIBRARY MODULE [ARGUMENTS]`.

This checkout holds both `benchmarking` and our `agilerl`, which has the same name as the peer's
package. So the checkout goes last on a peer's path, and we check which `agilerl` will be imported.
"""

import importlib.util
import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    _, library, module, *arguments = sys.argv
    sys.path.insert(0 if library == "ours" else len(sys.path), str(ROOT))
    if library == "ours" or library.startswith("agilerl"):
        home = ROOT / "agilerl" if library == "ours" else Path(sys.prefix).resolve()
        spec = importlib.util.find_spec("agilerl")
        found = spec and spec.origin
        if not found or not Path(found).resolve().is_relative_to(home):
            sys.exit(f"`import agilerl` finds {found}, but this side must use the one in {home}.")
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
