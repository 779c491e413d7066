"""Schedulers: each reads a generation's results, and plans the next generation."""

from agilerl.hpo._plan import Child, Contest, Member, Round
from agilerl.hpo.schedulers._base import Scheduler
from agilerl.hpo.schedulers._fixed import RandomSearch, Replay
from agilerl.hpo.schedulers._funnel import Funnel
from agilerl.hpo.schedulers._halving import Halving
from agilerl.hpo.schedulers._mf_pbt import MFPBT
from agilerl.hpo.schedulers._pb2 import PB2
from agilerl.hpo.schedulers._pbt import PBT

__all__ = [
    "MFPBT",
    "PB2",
    "PBT",
    "SCHEDULERS",
    "Child",
    "Contest",
    "Funnel",
    "Halving",
    "Member",
    "RandomSearch",
    "Replay",
    "Round",
    "Scheduler",
]

SCHEDULERS: dict[str, type[Scheduler]] = {
    "funnel": Funnel,
    "pbt": PBT,
    "mf-pbt": MFPBT,
    "pb2": PB2,
    "halving": Halving,
    "random": RandomSearch,
    "replay": Replay,
}
"""By the names that `--scheduler` takes, beside "tournament"."""
