"""A sandbox from its name."""

from collections.abc import Mapping
from typing import Any

from agilerl.coding._sandbox import Sandbox
from agilerl.errors import SettingError, nearest_name, unknown_name


def make_sandbox(
    name: str, rootfs: str | None = None, options: Mapping[str, Any] | None = None
) -> Sandbox:
    """Any name but "bubblewrap" is of one of Harbor's environments, which takes the `options`."""
    if name == "bubblewrap":
        from agilerl.coding._bubblewrap import Bubblewrap

        if options:
            raise SettingError("sandbox_options are for Harbor's sandboxes. Bubblewrap has none.")
        return Bubblewrap(rootfs)
    if name in ("bwrap", "none") or nearest_name(name, ["bubblewrap"]):
        raise unknown_name("sandbox", name, ["bubblewrap", "docker", "gke"])
    if rootfs is not None:
        raise SettingError(f"A root file system is for Bubblewrap. {name} uses each task's image.")
    from agilerl.coding._harbor import Harbor

    return Harbor(name, options or {})
