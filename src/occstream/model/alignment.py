"""Correcting the reported ego motion, by matching this frame's features against an earlier frame's."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from occstream.model.cameras import Cameras, sample_views

_PIXEL_STRIDE = 15
# Errors are worked out in these units, each of which moves a typical pixel by about one.
_SHIFT_PER_CAMERA_HEIGHT, _TURN = 0.125, 0.012
_STEPS = (2.0, 2.0, 1.0)  # Plain Gauss-Newton steps fall short by about half on learned features.
_OUTLIER = 0.3
_DEPTH_PRIOR = 0.03
_OWN_SHIFT, _OWN_TURN = 0.6, 0.22  # What the matching finds even where the poses are exact.
_DOUBT_MEMORY = 0.75


@torch.no_grad()
def align(
    cameras: Cameras,
    features: Float[Tensor, "b channels views*h w"],
    before: Cameras,
    features_before: Float[Tensor, "b channels views*h w"],
    doubt: Float[Tensor, "b 2"],
    log_depth: Float[Tensor, "b 1 pixels"],
    spread: Float[Tensor, "b 1 pixels"],
) -> tuple[Float[Tensor, "b 4 4"], Float[Tensor, "b 2"]]:
    """The shift over the ground and the turn that put `before` right, and the new doubt.

    Doubt is the running mean square of the shifts and the turns found. While it stays within the matching's own
    error, nothing is corrected, so good poses stay as they are.
    """
    count, width = cameras.present.shape[1], features.shape[3]
    rays = cameras.rays(features.shape[2] // count, width).mT
    origins = cameras.position[:, :, None].expand_as(rays)
    present = cameras.present[:, :, None].expand(rays.shape[:3])
    rays, origins, present = (each.flatten(1, 2)[:, ::_PIXEL_STRIDE] for each in (rays, origins, present))
    log_depth, spread, wanted = (each[..., ::_PIXEL_STRIDE] for each in (log_depth, spread, features.flatten(2)))
    rays = rays * log_depth.mT.exp()
    points = origins + rays
    view, _, _, _, seen = before.sight(points)
    trust = (seen * present[:, None] / (1 + 30 * spread))[:, 0]

    shift_m = _SHIFT_PER_CAMERA_HEIGHT * (cameras.position[..., 2] * cameras.present).amax(dim=1).clamp(min=0.2)
    x, y, zero = points[..., 0], points[..., 1], torch.zeros_like(trust)
    along = zero + shift_m[:, None]
    moves = (along, zero, zero), (zero, along, zero), (-_TURN * y, _TURN * x, zero)
    # The fourth direction is each pixel's own error of depth.
    directions = torch.stack([*(torch.stack(move, dim=-1) for move in moves), rays * spread.mT], dim=1)
    projections = before.projections().flatten(2).gather(1, view.mT.expand(-1, -1, 9)).unflatten(2, (3, 3))
    offsets = points - before.position.gather(1, view.mT.expand(-1, -1, 3))
    projected = (projections[:, None] * torch.cat([offsets[:, None], directions], dim=1)[..., None, :]).sum(dim=-1)
    places, slopes = projected[:, :1], projected[:, 1:]

    error = torch.zeros_like(points[:, 0])
    for step in _STEPS:
        middle = places + (error[..., None, None] * slopes[:, :3]).sum(dim=1, keepdim=True)
        across, down, depth = torch.cat([middle + slopes, middle - slopes], dim=1).unbind(-1)
        depth = depth.clamp(min=0.1)
        samples = sample_views(features_before, before.present.shape[1], view, across / depth, down / depth)
        error = error + step * _gauss_newton_step(samples, wanted, trust)

    squares = torch.stack([error[:, :2].square().sum(dim=-1), error[:, 2].square()], dim=-1)
    doubt = torch.lerp(squares, doubt, _DOUBT_MEMORY)
    shift_gain, turn_gain = (
        (1 - (own**2 / (each + 1e-9)).square()).clamp(min=0)
        for own, each in zip((_OWN_SHIFT, _OWN_TURN), doubt.unbind(-1), strict=True)
    )
    return _planar_pose(-error[:, :2] * (shift_gain * shift_m)[:, None], -error[:, 2] * turn_gain * _TURN), doubt


def _gauss_newton_step(
    samples: Float[Tensor, "b channels 8 n"], wanted: Float[Tensor, "b channels n"], trust: Float[Tensor, "b n"]
) -> Float[Tensor, "b 3"]:
    """`samples` lie a unit forwards and then backwards along the four directions. The fourth is solved out."""
    residuals = wanted - samples.mean(dim=2)
    columns = torch.cat([(samples[:, :, :4] - samples[:, :, 4:]) / 2, residuals[:, :, None]], dim=2)
    products = (columns[:, :, :, None] * columns[:, :, None]).sum(dim=1)
    products = products - products[:, :, 3:4] * products[:, 3:4] / (products[:, 3:4, 3:4] + _DEPTH_PRIOR)
    weights = trust / (1 + (residuals.square().sum(dim=1) / _OUTLIER).square())
    sums = (products[:, :3] * weights[:, None, None]).sum(dim=-1)
    # Cramer's rule, since `solve` waits for the device and has no ONNX form.
    matrix = sums[..., :3] + 0.1 * torch.eye(3, device=sums.device)
    cofactors = torch.linalg.cross(matrix.roll(-1, dims=1), matrix.roll(-2, dims=1))
    determinant = (cofactors[:, 0] * matrix[:, 0]).sum(dim=-1, keepdim=True)
    return ((cofactors * sums[:, None, :, 4]).sum(dim=-1) / determinant).nan_to_num().clamp(-2, 2)


def _planar_pose(shift: Float[Tensor, "b 2"], yaw: Float[Tensor, " b"]) -> Float[Tensor, "b 4 4"]:
    cosine, sine, zero = yaw.cos(), yaw.sin(), 0 * yaw
    rows = torch.stack([cosine - 1, -sine, zero, shift[:, 0], sine, cosine - 1, zero, shift[:, 1]], dim=-1)
    return F.pad(rows.unflatten(1, (2, 4)), (0, 0, 0, 2)) + torch.eye(4, device=yaw.device)
