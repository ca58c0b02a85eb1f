"""Finds out what the CPU can do, without importing TensorFlow."""

import functools
import os
from pathlib import Path


@functools.cache
def cpu_has_bfloat16() -> bool:
    """Whether the CPU has bfloat16 units, and oneDNN is on and allowed to use them."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    allowed = any(name in limit.upper() for name in ("BF16", "FP16", "AMX", "AVX10", "ALL", "DEFAULT"))
    if not allowed or os.environ.get("TF_ENABLE_ONEDNN_OPTS") in ("0", "false"):
        return False
    try:
        return "avx512_bf16" in Path("/proc/cpuinfo").read_text().split()
    except OSError:
        return False
