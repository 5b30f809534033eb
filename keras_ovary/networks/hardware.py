"""The backend and devices of this machine. Keras is imported only when needed."""

import functools
import shutil
from pathlib import Path

# NVIDIA's compute capability from the Ampere cards on.
MIN_BFLOAT16_CAPABILITY = 8


def get_backend() -> str:
    import keras

    return str(keras.backend.backend())


@functools.cache
def has_gpu() -> bool:
    # Without a driver there is no need to load a backend, so invalid input is rejected seconds earlier.
    if not any(map(shutil.which, ("nvidia-smi", "rocm-smi"))):
        return False
    if get_backend() == "jax":
        import jax

        return bool(jax.default_backend() != "cpu")
    import tensorflow as tf

    return bool(tf.config.list_physical_devices("GPU"))


def _list_compute_capabilities() -> list[float]:
    """Of each GPU; 0 where it reports none."""
    if get_backend() == "jax":
        import jax

        majors = [str(getattr(device, "compute_capability", "")).partition(".")[0] for device in jax.devices()]
        return [int(major) if major.isdigit() else 0 for major in majors]
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    return [device.get("compute_capability", (0,))[0] for device in details]


def can_convert() -> bool:
    return get_backend() == "tensorflow"


def trains_in_bfloat16(is_faster_on_cpu: bool) -> bool:
    """On a GPU that has it. On a CPU, only where it was measured faster: with TensorFlow, for some backbones."""
    if has_gpu():
        return min(_list_compute_capabilities()) >= MIN_BFLOAT16_CAPABILITY
    if not is_faster_on_cpu or get_backend() != "tensorflow":
        return False
    cpu = Path("/proc/cpuinfo")
    return cpu.is_file() and not {"avx512_bf16", "amx_bf16"}.isdisjoint(cpu.read_text().split())
