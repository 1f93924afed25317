import math

import pytest
import torch

from occstream.ops.common import Lattice
from occstream.ops.depth import depth_op, render_depth
from occstream.ops.depth_torch import render_depth_torch
from occstream.ops.splat import splat, splat_op
from occstream.ops.splat_torch import splat_torch

LATTICE = Lattice((19, 12, 7), (0.8, 0.6, 0.4), (-7.0, -4.0, -1.0))


def cloud(seed, batch, count, dtype=torch.float64):
    """Centres (some outside the lattice), Cholesky-like factors of precisions, weights and features."""
    torch.manual_seed(seed)
    centres = (torch.rand(batch, count, 3, dtype=dtype) - 0.5) * torch.tensor([18, 10, 5])
    rotations = torch.linalg.qr(torch.randn(batch, count, 3, 3, dtype=dtype)).Q
    factors = rotations / (0.15 + 0.85 * torch.rand(batch, count, 1, 3, dtype=dtype))
    weights = (1.2 * torch.rand(batch, count, dtype=dtype)).clamp(max=1)
    return [
        tensor.requires_grad_() for tensor in (centres, factors, weights, torch.randn(batch, count, 5, dtype=dtype))
    ]


def rays(batch, dtype=torch.float64):
    """One view all round, and one narrow."""
    aims = torch.tensor([[[0, 0, 0]], [[6, 2, 0]]])
    directions = torch.nn.functional.normalize(torch.randn(batch, 2, 300, 3, dtype=dtype) + aims, dim=-1)
    directions[:, :, ::7] = 0
    return torch.randn(batch, 2, 3, dtype=dtype), directions


def assert_twins(kernel, twin, leaves, tolerance=1e-7):
    results = []
    for function in (kernel, twin):
        outputs = function(leaves[0], leaves[1] @ leaves[1].mT, *leaves[2:])
        torch.manual_seed(0)
        loss = sum((output * torch.randn_like(output)).sum() for output in outputs)
        results.append([*outputs, *torch.autograd.grad(loss, leaves)])
    for found, expected in zip(*results, strict=True):
        assert expected.abs().max() > 0
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance * expected.abs().max().item())


@pytest.mark.parametrize(("seed", "batch", "count"), [(0, 1, 60), (1, 3, 25), (2, 1, 400)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-7), (torch.float32, 2e-3)])
def test_kernels_match_their_twins_in_values_and_gradients(seed, batch, count, dtype, tolerance):
    compare_with_twins(seed, batch, count, dtype, tolerance)


def compare_with_twins(seed, batch, count, dtype=torch.float32, tolerance=2e-3, device="cpu"):
    leaves = [leaf.detach().to(device).requires_grad_() for leaf in cloud(seed, batch, count, dtype)]
    cast = tuple(tensor.to(device) for tensor in rays(batch, dtype))

    def exactly(twin, tensors, *rest):
        return [output.to(dtype) for output in twin(*(tensor.double() for tensor in tensors), *rest)]

    assert_twins(
        lambda *g: splat(*g, LATTICE, 1.0), lambda *g: exactly(splat_torch, g, LATTICE, 1.0), leaves, tolerance
    )
    assert_twins(
        lambda *g: depth_op(*g, *cast), lambda *g: exactly(render_depth_torch, g + cast), leaves[:3], tolerance
    )


def test_the_comparison_rejects_a_wrong_gradient():
    def right_values_only(centres, *rest):
        return splat(1.01 * centres - 0.01 * centres.detach(), *rest, LATTICE, 1.0)

    with pytest.raises(AssertionError, match="not close"):
        assert_twins(right_values_only, lambda *g: splat_torch(*g, LATTICE, 1.0), cloud(0, 1, 60))


def test_operators_are_registered_correctly():
    centres, factors, weights, features = cloud(0, 2, 20, torch.float32)
    precisions = (factors @ factors.mT).detach().requires_grad_()
    for operator, rest in ((splat_op, (features, [5, 4, 3])), (depth_op, rays(2, torch.float32))):
        report = torch.library.opcheck(operator, (centres, precisions, weights, *rest))
        assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("function", [splat, splat_torch])
def test_splat_on_paper(function):
    centres = torch.tensor([[[0.5, 0.5, 0.5], [2.5, 0.5, 0.5]]], requires_grad=True)
    weights, features = torch.tensor([[3.0, 1.0]]), torch.tensor([[[1.0], [5.0]]])
    line = Lattice((8, 1, 1), (1.0, 1.0, 1.0), (0.0, 0.0, 0.0))
    mixed, occupancy, total = function(centres, torch.eye(3).expand(1, 2, 3, 3), weights, features, line, 1.0)
    half = math.exp(-0.5)
    assert mixed[0, 1, 0].item() == pytest.approx(2.0)
    assert occupancy[0, 1].item() == pytest.approx(1 - (1 - half) ** 2)
    assert total[0, 1].item() == pytest.approx(4 * half)
    assert occupancy[0, 6:].tolist() == mixed[0, 6:, 0].tolist() == [0, 0]
    occupancy.sum().backward()  # Both sit exactly on a cell's centre, as newborns do.
    assert centres.grad.isfinite().all()


def test_depth_on_paper():
    centres = torch.tensor([[[10.0, 0, 0], [4.0, 0, 0], [-3.0, 0, 0]]])
    directions = torch.tensor([[[[1.0, 0, 0], [0, 1.0, 0], [0, 0, 0]]]])
    precisions, opacities = 4 * torch.eye(3).expand(1, 3, 3, 3), torch.tensor([[0.8, 0.5, 0.9]])
    distance, coverage = render_depth(centres, precisions, opacities, torch.zeros(1, 1, 3), directions)
    assert coverage.flatten().tolist() == pytest.approx([0.9, 0, 0])
    assert distance.flatten().tolist() == pytest.approx([(0.5 * 4 + 0.4 * 10) / 0.9, 0, 0])


def test_kernels_pass_over_gaussians_that_are_not_numbers():
    centres, factors, weights, features = (tensor.detach() for tensor in cloud(0, 1, 30, torch.float32))
    precisions, cast = factors @ factors.mT, rays(1, torch.float32)
    centres[0, 0], precisions[0, 1], centres[0, 2] = math.nan, math.nan, math.inf
    whole = (centres, precisions, weights, features)
    clean = [tensor[:, 3:] for tensor in whole]
    torch.testing.assert_close(splat(*whole, LATTICE, 1.0), splat(*clean, LATTICE, 1.0))
    torch.testing.assert_close(render_depth(*whole[:3], *cast), render_depth(*clean[:3], *cast))
