"""Triton decides at import whether to interpret kernels, so the interpreted checks run in a process of their own."""

import os
import subprocess
import sys

import pytest
import test_ops
import torch

from occstream.ops import bridge

triton = pytest.importorskip("triton")


def test_interpreted_kernels_match_their_twins():
    done = subprocess.run(
        [sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("backward", [False, True])
def test_kernels_compile_for_hopper(backward, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from occstream.ops import depth_triton, splat_triton

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    types = dict.fromkeys(["count", "views", "rays", "size_x", "size_y", "size_z"], "i32")
    types |= dict.fromkeys(["order", "lengths"], "*i64")
    for kernel, sizes in (
        (splat_triton.kernel, {"channels": 18, "lanes": 32, "block": 32}),
        (depth_triton.kernel, {"ray_block": depth_triton.RAYS, "block": depth_triton.GAUSSIANS}),
    ):
        constants = sizes | {"backward": backward}
        signature = {name: "constexpr" if name in constants else types.get(name, "*fp32") for name in kernel.arg_names}
        source = triton.compiler.ASTSource(kernel, signature, constants)
        assert "sm_90" in triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ptx"]


@pytest.mark.cuda
@pytest.mark.parametrize(("seed", "batch", "count"), [(0, 1, 60), (1, 3, 25), (2, 1, 400)])
def test_kernels_on_a_gpu_match_their_twins(seed, batch, count):
    test_ops.compare_with_twins(seed, batch, count, device="cuda")


if __name__ == "__main__":
    bridge.run_numba = bridge.run_triton
    test_ops.compare_with_twins(1, 2, 25)
    test_ops.test_splat_on_paper(test_ops.splat)
    test_ops.test_depth_on_paper()
    test_ops.test_kernels_pass_over_gaussians_that_are_not_numbers()
    assert "occstream.ops.splat_numba" not in sys.modules and not torch.cuda.is_initialized()
