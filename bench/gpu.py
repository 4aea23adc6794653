"""Checks the Triton kernels against the reference on a GPU, then times them, the whole graph, and the peers.

python -m bench.gpu [--peers PEERS] [--tiles]
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle, pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
import triton
from torch import Tensor

from bench import parity
from stream_sr import Upscaler
from stream_sr.frames import Layout
from stream_sr.kernels import cuda
from stream_sr.kernels.cuda import restore
from stream_sr.models.network import preset_architecture
from stream_sr.settings import PRESETS

SIZES = {"480p": (480, 640), "720p": (720, 1280), "1080p": (1080, 1920)}
NET_TILES = (1, 128, 4, 3), (2, 64, 4, 3), (2, 128, 4, 2), (4, 64, 4, 1), (4, 64, 4, 2), (4, 64, 4, 3), (4, 128, 8, 2)
DEVICE = torch.device("cuda", 0)


def device_ms(work: Callable[[], object], repeats: int = 200) -> float:
    """The median time between device events around `work`, with the queue kept full."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    for _ in range(20):
        work()
    for event in events:
        event.record()
        work()
    torch.cuda.synchronize()
    return float(np.median([a.elapsed_time(b) for a, b in pairwise(events)]))


def graphed_ms(work: Callable[[], object], copies: int = 1) -> float:
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(copies):
            work()
    return device_ms(graph.replay, 50) / copies


def time_kernels() -> None:
    """A floor is the longer of moving each argument and the result once, and of the net's arithmetic."""
    block, matrix = torch.rand(2**26, device=DEVICE), torch.randn(4096, 4096, device=DEVICE, dtype=torch.float16)
    bytes_per_ms = 2 * block.nbytes / graphed_ms(block.clone)
    macs_per_ms = 4096**3 / graphed_ms(lambda: matrix @ matrix)
    print(f"copy {bytes_per_ms / 1e9:.2f} TB/s, float16 product {macs_per_ms / 1e9:.0f} TMAC/s\n")
    print("| kernel, 1080p balanced | error | allowed | ms | floor ms | times the floor |")
    wrong = []
    for name, cases in parity.make_cases(*SIZES["1080p"], preset_architecture("balanced", 2), DEVICE).items():
        error = max(parity.error(cuda, name, arguments) for arguments in cases)
        wrong += [name] * (error > parity.TOLERANCES[name])
        work = parity.bind(cuda, name, cases[0])
        tensors = [value for value in cases[0] if isinstance(value, Tensor)] + [work()] * (name != "pack")
        floor = (
            sum(t.numel() * (2 if t.shape[-1] <= 64 and t.ndim == 4 else t.itemsize) for t in tensors) / bytes_per_ms
        )
        if name == "run_net":
            features, layers = cases[0]
            floor = max(floor, features[..., 0].numel() * sum(layer.weight.numel() for layer in layers) / macs_per_ms)
        ms = graphed_ms(work, 5)
        print(f"| {name} | {error:.0e} | {parity.TOLERANCES[name]:.0e} | {ms:.3f} | {floor:.3f} | {ms / floor:.1f} |")
    if wrong:
        raise SystemExit(f"these kernels do not match the reference: {', '.join(wrong)}")


def time_tiles() -> None:
    """For choosing `restore.NET_TILE` on a card."""
    for preset in PRESETS:
        (arguments,) = parity.make_cases(*SIZES["1080p"], preset_architecture(preset, 2), DEVICE)["run_net"]
        for tile in map(restore.Tile._make, NET_TILES):
            with patch.object(restore, "NET_TILE", tile), suppress(triton.OutOfResources):
                ms = graphed_ms(parity.bind(cuda, "run_net", arguments), 5)
                print(f"{preset}, {tile}: {ms:.3f} ms, error {parity.error(cuda, 'run_net', arguments):.0e}")


class Feed:
    """A moving 4:2:0 scene in host memory, through its own `Upscaler`, into new host memory for every frame."""

    def __init__(self, scene: Tensor, preset: str) -> None:
        lumas = (scene * 255).byte()[:, None]
        frames = [[luma, luma[:, ::2, ::2].clone(), luma[:, 1::2, 1::2].clone()] for luma in lumas]
        self._layout = Layout(tuple(plane.shape for plane in frames[0]), torch.uint8, 255, offsets=((0, -0.25),) * 2)
        self._frames = cycle(frames + frames[-2:0:-1])
        self.upscaler = Upscaler(preset=preset, device=DEVICE)
        self.host_ms(20)

    def __call__(self) -> None:
        outputs = [torch.from_numpy(np.empty((1, 2 * h, 2 * w), np.uint8)) for _, h, w in self._layout.shapes]
        self.upscaler.fill(self._layout, next(self._frames), outputs)

    def host_ms(self, frames: int) -> np.ndarray:
        moments = [time.perf_counter()]
        for _ in range(frames):
            self()
            moments.append(time.perf_counter())
        return np.diff(moments) * 1000

    def stage_ms(self) -> dict[str, float]:
        rows = []
        for _ in range(100):
            self()
            rows.append(self.upscaler.stage_ms | {"all": sum(self.upscaler.stage_ms.values())})
        return {stage: float(np.median([row[stage] for row in rows])) for stage in rows[0]}


def artcnn(path: Path, fused: bool) -> Callable[[Tensor], Tensor]:
    """The network in float16 and channels-last; `fused` joins each ReLU to its convolution in cuDNN."""
    import onnx

    graph = onnx.load(path).graph
    known = {
        each.name: torch.tensor(onnx.numpy_helper.to_array(each), device=DEVICE).half() for each in graph.initializer
    }
    convs = [
        (known[n.input[1]].to(memory_format=torch.channels_last), known[n.input[2]])
        for n in graph.node
        if n.op_type == "Conv"
    ]

    def run(luma: Tensor) -> Tensor:
        values = first = F.conv2d(luma, *convs[0], padding=1)
        for conv in convs[1:-2]:
            if fused:
                values = torch.cudnn_convolution_relu(values, *conv, (1, 1), (1, 1), (1, 1), 1)
            else:
                values = F.conv2d(values, *conv, padding=1).relu_()
        return F.pixel_shuffle(F.conv2d(F.conv2d(values, *convs[-2], padding=1).add_(first), *convs[-1], padding=1), 2)

    return run


def time_size(label: str, peers: Path | None) -> None:
    scene = parity.moving_scene(*SIZES[label], 6)
    print(f"\n{label} to twice the size, 4:2:0")
    for preset in PRESETS:
        torch.cuda.empty_cache()
        before = torch.cuda.memory_reserved()
        feed = Feed(scene, preset)
        early, stages, host = torch.cuda.memory_reserved() - before, feed.stage_ms(), feed.host_ms(1000)
        print(f"{preset}: device ms", ", ".join(f"{stage} {ms:.3f}" for stage, ms in stages.items()))
        print(f"  host to host: median {np.median(host):.2f} ms, p99 {np.quantile(host, 0.99):.2f} ms", end="; ")
        print(f"memory {early >> 20} MiB at frame 20, {torch.cuda.memory_reserved() - before >> 20} MiB at frame 1120")
        del feed
    feeds = [Feed(scene, "balanced") for _ in range(4)]
    with ThreadPoolExecutor(len(feeds)) as threads:
        rate = sum(1000 / times.mean() for times in threads.map(lambda feed: feed.host_ms(300), feeds))
    print(f"balanced, {len(feeds)} feeds at once: {rate:.0f} frames a second in all, or {rate // 30:.0f} feeds at 30")
    luma = scene[:1, None].to(DEVICE, torch.float16, memory_format=torch.channels_last)
    for path in sorted(peers.glob("artcnn*_x2.onnx")) if peers else []:
        ms = min(graphed_ms(lambda net=artcnn(path, fused): net(luma)) for fused in (False, True))  # type: ignore[misc] # noqa: B008
        print(f"{path.stem}, luma alone: device ms {ms:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, help="a folder with artcnn_*_x2.onnx")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--tiles", action="store_true", help="time the net alone, in each of several tilings")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU")
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    print(f"{torch.cuda.get_device_name(DEVICE)}, torch {torch.__version__}, Triton {triton.__version__}")
    with torch.inference_mode():
        if options.tiles:
            time_tiles()
            return
        time_kernels()
        for label in options.sizes:
            time_size(label, options.peers)


if __name__ == "__main__":
    main()
