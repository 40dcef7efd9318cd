"""The device mesh, over which batches are split and weights are replicated."""

from functools import cache
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from modtr_jax import UsageError, hosts
from modtr_jax.memory import keep_freed_memory, return_freed_memory

DATA_AXIS = "data"
COMPILER_OPTIONS = {
    # By default the CPU starts every operation as early as it can, which is no faster and takes a third more memory.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # Lets it see that most donated weights can be updated in place.
    "xla_cpu_copy_insertion_use_region_analysis": True,
}


def data_mesh(batch_size: int) -> Mesh:
    """The devices that train, host by host, so that each host's share of a batch is one stretch of it."""
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    if hosts.count() == 1:
        devices = devices[:batch_size]
    if batch_size % len(devices):
        raise UsageError(
            f"A batch of {batch_size} images does not divide over {len(devices)} devices. "
            f"Try --config.train.batch_size={-(-batch_size // len(devices)) * len(devices)}."
        )
    # Not `jax.make_mesh`, whose explicit axes break convolution gradients.
    return Mesh(np.array(devices), (DATA_AXIS,))


def local_mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), (DATA_AXIS,))


def replicate(tree: Any, mesh: Mesh) -> Any:
    return place(tree, mesh, PartitionSpec())


def place(tree: Any, mesh: Mesh, spec: PartitionSpec) -> Any:
    """`tree` holds this host's share of whatever `spec` splits."""
    sharding = NamedSharding(mesh, spec)
    placed = jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(sharding, np.asarray(leaf)), tree)
    # A program whose inputs are still on their way would leave the main thread; see `prepare_runtime`.
    return jax.block_until_ready(placed) if jax.default_backend() == "cpu" else placed


def prepare_runtime(*, across_hosts: bool = False) -> None:
    """Process-wide settings that make repeated runs and repeated steps faster."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("modtr") / "xla"))
    # On the CPU, XLA allocates a step's gigabytes of scratch memory anew each time. With synchronous
    # dispatch it does so on the main thread, where they can be kept. Accelerators ignore the setting.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if across_hosts:
        hosts.join()
    if jax.default_backend() == "cpu":
        _manage_memory()


@cache
def _manage_memory() -> None:
    def after(event: str, duration_secs: float, **_: object) -> None:
        if event.endswith("backend_compile_duration"):  # the compiler's freed memory would count towards the peak
            return_freed_memory()

    keep_freed_memory()
    jax.monitoring.register_event_duration_secs_listener(after)
