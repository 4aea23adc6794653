"""Trains models on shared pools, with progress, checkpoints and a score on held-out material."""

import time
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import torch
from rich.progress import Progress

from stream_sr import __version__
from stream_sr.models import store
from stream_sr.models.joint import CHUNK_FRAMES, JointTrainer, score
from stream_sr.models.material import Material
from stream_sr.models.network import FusionNet, preset_architecture
from stream_sr.models.pool import Pool, gpu_gib, make_pool
from stream_sr.models.scenes import FRAMES
from stream_sr.models.training import Recipe, Trainer, train
from stream_sr.models.tuning import Tuner
from stream_sr.outputs import whole_file

CHECKPOINT_SECONDS = 60
FRESH_RATE, TUNING_RATE = 2e-3, 2e-4
SHOWINGS = 3  # How often a frame is trained on, if the stock of sequences is not at its limit.


@dataclass(frozen=True, kw_only=True)
class Target:
    output: Path
    preset: str
    scale: int
    parent: Path | None  # The model to start from; unset starts from random weights.
    single_frame: bool = False

    @property
    def checkpoint(self) -> Path:
        return self.output.with_suffix(".checkpoint" + self.output.suffix)


@dataclass(frozen=True, kw_only=True)
class Plan:
    steps: int | None  # Unset: what takes some minutes on the device.
    batch: int | None  # Crops in a step. Unset: what suits the device and the scale.
    limit_seconds: float
    rate: float | None
    seed: int
    credit: str


def run(targets: list[Target], material: Material, plan: Plan, device: torch.device, progress: Progress) -> list[str]:
    """Train and store the targets. Returns a line on each."""
    on_gpu = device.type == "cuda"
    steps = plan.steps or (10_000 if on_gpu else 3000)
    # Learning the fusion too takes a CPU four times as long, and a trained one has little left to learn.
    joint = on_gpu or not all(target.parent for target in targets)
    parents = [store.load(target.parent) if target.parent else None for target in targets]
    torch.manual_seed(plan.seed)
    torch.backends.cudnn.benchmark = True
    nets = [
        parent.net.at_scale(target.scale) if parent else FusionNet(preset_architecture(target.preset, target.scale))
        for target, parent in zip(targets, parents, strict=True)
    ]

    def pool(part: Material, scale: int, sequences: int, label: str) -> Pool:
        window = max(net.architecture.window for net in nets if net.architecture.scale == scale)
        advance = partial(progress.advance, progress.add_task(f"making x{scale} {label} data", total=sequences))
        seed = plan.seed if label == "training" else 0
        return make_pool(
            part, scale=scale, window=window, sequences=sequences, seed=seed, device=device, advance=advance
        )

    # The work for a sequence grows with the scale, so larger scales get fewer of them.
    training, held_out = material.split()
    scales = sorted({target.scale for target in targets})
    batch = {scale: plan.batch or (72 // scale if on_gpu else 12 if scale == 2 else 6) for scale in scales}
    chunk = CHUNK_FRAMES if joint else 1
    stock = {
        scale: min(
            (320 * gpu_gib(device) if on_gpu else 7680) // scale**2,
            steps * batch[scale] * chunk // (SHOWINGS * FRAMES) + 1,
        )
        for scale in scales
    }
    pools = {scale: pool(training, scale, stock[scale], "training") for scale in scales}
    tests = {
        scale: pool(held_out, scale, min(256 if on_gpu else 128 // scale**2, stock[scale]), "held-out")
        for scale in scales
    }

    trainers: list[Trainer] = []
    for target, net in zip(targets, nets, strict=True):
        rate = plan.rate or (TUNING_RATE if target.parent else FRESH_RATE)
        recipe = Recipe(
            steps=steps, batch=batch[target.scale], rate=rate, seed=plan.seed, single_frame=target.single_frame
        )
        trainers.append((JointTrainer if joint else Tuner)(net, pools[target.scale], recipe))

    def scores() -> list[float]:
        return [score(net, tests[t.scale], fused=not t.single_frame) for t, net in zip(targets, nets, strict=True)]

    def save(paths: list[Path]) -> None:
        for path, trainer, parent in zip(paths, trainers, parents, strict=True):
            recipe = asdict(trainer.recipe) | {
                "steps": trainer.steps_done,
                "version": __version__,
                "device": device.type,
                "pictures": len(training.pictures),
                "clips": len(training.clips),
                "sequences": stock[trainer.net.architecture.scale],
                "after": parent and parent.recipe,
            }
            credits = dict.fromkeys([*(parent.credit.splitlines() if parent else []), *plan.credit.splitlines()])
            with whole_file(path) as unfinished:
                unfinished.write_bytes(store.serialise(trainer.net, recipe=recipe, credit="\n".join(credits)))

    before, task, saved = scores(), progress.add_task("training", total=1), time.monotonic()
    for share in train(trainers, limit_seconds=plan.limit_seconds):
        progress.update(task, completed=share)
        if time.monotonic() - saved > CHECKPOINT_SECONDS:
            save([target.checkpoint for target in targets])
            saved = time.monotonic()
    progress.update(task, completed=1)
    save([target.output for target in targets])
    for target in targets:
        target.checkpoint.unlink(missing_ok=True)
    return [
        f"{target.output}: held-out PSNR {old:.2f} dB before, {new:.2f} dB after {trainer.steps_done} steps"
        + ("; pass it as --model" if round(new, 2) > round(old, 2) else "; no gain, so keep the model that you had")
        for target, trainer, old, new in zip(targets, trainers, before, scores(), strict=True)
    ]
