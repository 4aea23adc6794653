"""Stage 1: pyramids, ECC (Evangelidis and Psarakis) and dense Lucas-Kanade flow on cells."""

import torch
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.reference.geometry import coordinates, extend, pool, round_up, sample, spread
from stream_sr.kernels.spec import CELL, Grid


def smooth(image: Tensor) -> Tensor:
    """Blur by [1, 2, 1] / 4 both ways, which removes the aliasing and noise that would mislead registration."""
    wide = extend(image, 1, 1)
    rows = wide[:, :-2] + 2 * wide[:, 1:-1] + wide[:, 2:]
    return (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16


def pyramid_level(image: Tensor, halve: bool) -> Tensor:
    """A smoothed copy; with `halve`, at half the size (rounded up), which amounts to the filter [1, 3, 3, 1] / 8."""
    if not halve:
        return smooth(image)
    wide = extend(round_up(image, 2), 1, 1)
    rows = wide[:, :-3:2] + 3 * (wide[:, 1:-2:2] + wide[:, 2:-1:2]) + wide[:, 3::2]
    return (rows[..., :-3:2] + 3 * (rows[..., 1:-2:2] + rows[..., 2:-1:2]) + rows[..., 3::2]) / 64


def gradients(image: Tensor) -> tuple[Tensor, Tensor]:
    wide = extend(image, 1, 1)
    return (wide[:, 2:, 1:-1] - wide[:, :-2, 1:-1]) / 2, (wide[:, 1:-1, 2:] - wide[:, 1:-1, :-2]) / 2


def displacement(motion: Tensor, grid: Grid, y: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """How far `motion` (B, MOTION_SIZE) moves the pixels (y, x) of a level, in that level's pixels."""
    ty, tx, ayy, ayx, axy, axx, hy, hx = motion[:, :8, None, None].unbind(1)
    v, u = grid.origin_y + grid.step * y, grid.origin_x + grid.step * x
    tilt = hy * v + hx * u
    unit = (1 + tilt).clamp(min=0.25) * grid.step
    return (ty + ayy * v + ayx * u - tilt * v) / unit, (tx + axy * v + axx * u - tilt * u) / unit


def _solve(system: Tensor) -> Tensor:
    """Gauss-Jordan on positive definite (B, n, n + 1); `torch.linalg.solve` would wait for the device."""
    size = system.shape[1]
    rows = torch.arange(size, device=system.device)[:, None]
    for k in range(size):
        pivot = system[:, k : k + 1] / system[:, k : k + 1, k : k + 1]
        system = torch.where(rows == k, pivot, system - system[:, :, k : k + 1] * pivot)
    return system[:, :, -1]


def ecc_step(current: Tensor, previous: Tensor, motion: Tensor, grid: Grid, free: int) -> Tensor:
    """Improve the first `free` parameters of the motion from `current` to `previous`, and note the correlation.

    The step that maximises the correlation coefficient is the least-squares fit of `current` by the motion's
    derivatives, the warped `previous` and a constant.
    """
    y, x = coordinates(current)
    dy, dx = displacement(motion, grid, y, x)
    height, width = current.shape[1:]
    inside = (y + dy >= -0.5) & (y + dy <= height - 0.5) & (x + dx >= -0.5) & (x + dx <= width - 0.5)
    gy, gx = gradients(current)
    v, u = grid.origin_y + grid.step * y, grid.origin_x + grid.step * x
    radial = -(gy * v + gx * u)
    derivatives = [gy, gx, gy * v, gy * u, gx * v, gx * u, radial * v, radial * u]
    columns = [*derivatives, sample(previous, y + dy, x + dx) - 0.5, current - 0.5, torch.ones_like(gy)]
    basis = (torch.stack(columns, 1) * inside[:, None]).flatten(2)
    gram = basis @ basis.mT
    moments = gram / (gram[:, 10:, 10:] + 1e-3)
    covariance = moments[:, :10, :10] - moments[:, :10, 10:] * moments[:, 10:, :10]

    index = torch.arange(10, device=current.device)
    used = (index < free) | (index >= 8)
    system = (covariance * used * used[:, None])[:, :9]
    system = torch.where(index[:9, None] == index, system * (1 + spec.ECC_DAMPING) + 1e-7, system)
    step = _solve(system)[:, :8].clamp(-2, 2) * grid.step
    alike = covariance[:, 8:, 8:] + spec.ECC_FLAT
    correlation = alike[:, 0, 1] * torch.rsqrt(alike[:, 0, 0] * alike[:, 1, 1]) * (gram[:, 10, 10] > 0)
    return torch.cat([motion[:, :8] + step, correlation[:, None]], 1)


def rigid_flow(image: Tensor, motion: Tensor, grid: Grid) -> Tensor:
    """The flow (B, 3, h, w) that `motion` gives to the centres of an image's cells."""
    y, x = (axis[::CELL] + (CELL - 1) / 2 for axis in coordinates(image))
    dy, dx = displacement(motion, grid, y, x)
    return torch.stack([dy, dx, torch.zeros_like(dy)], 1)


def follow(image: Tensor, flow: Tensor, scale: int = 1, mode: str = "bilinear") -> Tensor:
    """Bring an older image, `scale` times enlarged, onto the current cells. `flow` starts with (dy, dx, brightness)."""
    dy, dx, brightness = spread(flow[:, :3], CELL * scale).unbind(1)
    y, x = coordinates(dy)
    return sample(image, y + scale * dy, x + scale * dx, mode) + brightness


def inherit_flow(current: Tensor, previous: Tensor, coarse: Tensor, search: bool) -> Tensor:
    """Start each cell from its parent's flow or, with `search`, the best match of that, four neighbours' and rest.

    Neighbours let a moving object's flow stop at its outline, and carry a large move to cells that missed it.
    """
    current = round_up(current, CELL)
    height, width = (side // CELL for side in current.shape[1:])
    reach = spec.FLOW_NEIGHBOUR_CELLS
    wide = extend(torch.cat([2 * coarse[:, :2], coarse[:, 2:]], 1), reach, reach)
    offsets = (reach, reach), (0, reach), (2 * reach, reach), (reach, 0), (reach, 2 * reach)
    best, *others = (spread(wide[..., y:, x:], 2)[..., :height, :width] for y, x in offsets)
    if not search:
        return best
    least = spec.FLOW_LOYALTY * pool((current - follow(previous, best)) ** 2, CELL)
    for flow in (*others, torch.zeros_like(best)):
        cost = pool((current - follow(previous, flow)) ** 2, CELL)
        best, least = torch.where((cost < least)[:, None], flow, best), torch.minimum(cost, least)
    return best


def flow_step(current: Tensor, previous: Tensor, flow: Tensor) -> Tensor:
    """One Lucas-Kanade step on the flow (B, 3, h, w) from `current` to `previous`: dy, dx and brightness per cell."""
    current = round_up(current, CELL)
    return _lucas_kanade(current - follow(previous, flow), *gradients(current), flow, spec.FLOW_OUTLIER)


def refine_flow(current: Tensor, last: Tensor, flow: Tensor) -> Tensor:
    """A further step, to the last output as this frame's pixels would see it. `current` is in whole cells.

    The output has less noise than the last frame did, and predicts this frame's aliasing, so nothing is smoothed.
    """
    scale = last.shape[1] // current.shape[1]
    sites = follow(last, flow, scale).unflatten(2, (-1, scale)).unflatten(1, (-1, scale))
    gy = (sites[:, :, -1] - sites[:, :, 0]).sum(3) / (scale - 1)
    gx = (sites[..., -1] - sites[..., 0]).sum(2) / (scale - 1)
    return _lucas_kanade(current - sites.mean((2, 4)), gy, gx, flow, spec.REFINE_OUTLIER)


def _lucas_kanade(error: Tensor, gy: Tensor, gx: Tensor, flow: Tensor, outlier: float) -> Tensor:
    """Each cell states linear equations for its flow, and solves those of the 3x3 around it, by how well they match."""
    products = [gy * gy, gy * gx, gx * gx, gy, gx, gy * error, gx * error, error, error * error]
    yy, yx, xx, y1, x1, ye, xe, e1, ee = pool(torch.stack(products, 1), CELL).unbind(1)
    yy, xx, ones = yy + spec.FLOW_DAMPING, xx + spec.FLOW_DAMPING, torch.full_like(yy, 1 + spec.BRIGHTNESS_DAMPING)
    dy, dx, brightness = flow.unbind(1)
    sides = [
        ye + yy * dy + yx * dx + y1 * brightness,
        xe + yx * dy + xx * dx + x1 * brightness,
        e1 + y1 * dy + x1 * dx + ones * brightness,
    ]
    vote = 1 / (ee + outlier)
    terms = torch.stack([yy, yx, xx, y1, x1, ones, *sides], 1) * vote[:, None]
    yy, yx, xx, y1, x1, ones, ye, xe, e1 = smooth(terms.flatten(0, 1)).view_as(terms).unbind(1)

    # Eliminate the brightness, and solve the 2x2 system that remains.
    y1, x1, e1 = y1 / ones, x1 / ones, e1 / ones
    yy, yx, xx = yy - ones * y1 * y1, yx - ones * y1 * x1, xx - ones * x1 * x1
    ye, xe = ye - ones * y1 * e1, xe - ones * x1 * e1
    determinant = yy * xx - yx * yx
    limit = spec.FLOW_MAX_STEP_PX
    dy = dy + ((xx * ye - yx * xe) / determinant - dy).clamp(-limit, limit)
    dx = dx + ((yy * xe - yx * ye) / determinant - dx).clamp(-limit, limit)
    return torch.stack([dy, dx, e1 - y1 * dy - x1 * dx], 1)


def chain(flow: Tensor, motion: Tensor, warm: Tensor, links: Tensor) -> Tensor:
    """Extend the last frame's links by this frame's flow.

    Links are (B, K, 4, h, w): dy, dx, brightness and validity, from each cell to the frames 1 to K steps back.
    A link is void before the first frame (`warm` is 0), across a cut or a flash, and where it leaves the picture.
    """
    height, width = flow.shape[2:]
    y, x = coordinates(flow)
    y, x = (y + flow[:, 0] / CELL + 0.5).floor(), (x + flow[:, 1] / CELL + 0.5).floor()
    same_shot = warm * (motion[:, 8] > spec.CUT_CORRELATION)
    valid = ((y >= 0) & (y < height) & (x >= 0) & (x < width) & (flow[:, 2].abs() < spec.FLASH)) * same_shot[
        :, None, None
    ]
    first = torch.cat([flow, valid[:, None]], 1)[:, None]
    cell = (y.clamp(0, height - 1) * width + x.clamp(0, width - 1)).long().flatten(1)
    older = links[:, :-1].flatten(3)
    older = older.gather(3, cell[:, None, None].expand_as(older)).unflatten(3, (height, width))
    older = torch.cat([older[:, :, :3] + first[:, :, :3], older[:, :, 3:] * first[:, :, 3:]], 2)
    return torch.cat([first, older], 1)
