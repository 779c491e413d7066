"""The kernel as machine code for this processor: compiled once, cached, and run on threads."""

import contextlib
import ctypes
import hashlib
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import torch
from llvmlite import binding as llvm

from agilerl.cohort._graph import ACTIVATIONS, NORM_EPS
from agilerl.storage._atomic import write_atomically

_ENTRY = "agilerl_run"
_DIGEST_SIZE = hashlib.sha256().digest_size
_LOADING = threading.Lock()


def run(job: int, threads: int) -> None:
    """Run the job at this address. Threads that find no room or no member left return at once."""
    with _LOADING:
        kernel = _kernel()
    if threads == 1:
        kernel(job)
    elif on_torchs_threads := _openmp():
        # All of them, since OpenMP ends the threads that a smaller team leaves out.
        on_torchs_threads(kernel, job, torch.get_num_threads(), 0)
    else:
        helpers = [_own_threads(os.getpid()).submit(kernel, job) for _ in range(threads - 1)]
        try:
            kernel(job)
        finally:
            wait([helper for helper in helpers if not helper.cancel()])


@cache
def _openmp() -> Any:
    """Torch's threads spin after each operation. They start at once, and would fight others."""
    start = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if start is not None:
        start.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        start.restype = None
    return start


@cache
def _own_threads(process: int) -> ThreadPoolExecutor:
    """By process, since a fork has none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="agilerl")


def cache_folder() -> Path:
    if folder := os.environ.get("AGILERL_CACHE_DIR"):
        return Path(folder).expanduser()
    home = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(home or os.path.expanduser("~/.cache"), "agilerl")


@cache
def _kernel() -> Callable[[int], None]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = {"cpu": llvm.get_host_cpu_name(), "features": _features()}
    target = llvm.Target.from_triple(llvm.get_process_triple())
    # The relocations that LLVM's loader can apply differ between processors.
    reloc = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    machine = target.create_target_machine(**processor, opt=3, reloc=reloc, jit=True)

    file = cache_folder() / f"kernels-{_version(target.triple, processor)}.o"
    if (code := _read(file)) is None:
        code = _compile(machine)
        with contextlib.suppress(OSError):  # with nowhere to keep it, each process compiles
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, code + hashlib.sha256(code).digest())
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    kernel: Any = prototype(engine.get_function_address(_ENTRY))  # ctypes releases the GIL
    kernel.engine = engine  # which owns the code
    return kernel


def _features() -> str:
    try:
        return llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # not every system tells, and then the processor's name implies them
        return ""


def _version(*platform: object) -> str:
    here = Path(__file__)
    sources = [here, here.with_name("layout.py"), *sorted(here.with_name("kernel").glob("*.py"))]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    digest.update(repr((llvmlite.__version__, platform, list(ACTIVATIONS), NORM_EPS)).encode())
    return digest.hexdigest()[:16]


def _read(file: Path) -> bytes | None:
    """The cached code, unless it is missing or damaged."""
    try:
        contents = file.read_bytes()
    except OSError:
        return None
    code, digest = contents[:-_DIGEST_SIZE], contents[-_DIGEST_SIZE:]
    return code if hashlib.sha256(code).digest() == digest else None


def _compile(machine: Any) -> bytes:
    from agilerl.cohort._fused.kernel.tape import write_kernel

    module = llvm.parse_assembly(write_kernel(_ENTRY))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.loop_unrolling = False  # the loops are vectors already
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)
