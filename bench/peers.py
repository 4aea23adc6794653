"""Published upscalers, run on the CPU by OpenVINO."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

HQDN3D_STRENGTHS = (0, 4, 8, 16)


class Peer:
    """An ONNX network as a function of float32 luma (H, W) in 0..1. `float32=False` lets OpenVINO pick bfloat16."""

    def __init__(self, path: Path | str, float32: bool = False) -> None:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Unable to import it, OpenVINO sends nothing.
        import openvino

        self._core, self._path = openvino.Core(), str(path)
        self._config = {"PERFORMANCE_HINT": "LATENCY"} | ({"INFERENCE_PRECISION_HINT": "f32"} if float32 else {})
        self._channels = self._core.read_model(self._path).input().partial_shape[1].get_length()
        self._shape: tuple[int, ...] = ()

    def __call__(self, luma: np.ndarray) -> np.ndarray:
        height, width = luma.shape
        even = np.pad(luma, ((0, height % 2), (0, width % 2)), mode="edge") if (height | width) & 1 else luma
        planes = np.ascontiguousarray(np.broadcast_to(even, (1, self._channels, *even.shape)))
        if planes.shape != self._shape:  # A fixed shape is OpenVINO's fastest case.
            model = self._core.read_model(self._path)
            model.reshape(list(planes.shape))
            self._request = self._core.compile_model(model, "CPU", self._config).create_infer_request()
            self._shape = planes.shape
        large = self._request.infer([planes], share_inputs=True, share_outputs=True)[0][0]
        scale = large.shape[1] // even.shape[0]
        grey = (
            large[0]
            if self._channels == 1
            else np.tensordot(np.array([0.299, 0.587, 0.114], np.float32), large.clip(0, 1), 1)
        )
        return grey[: height * scale, : width * scale]

    def upscale_clip(self, low: np.ndarray) -> np.ndarray:
        """uint8 limited-range frames, stretched to the full range that the peers were trained on, and back."""
        large = [self(((frame - np.float32(16)) / 219).astype(np.float32)) * 219 + 16 for frame in low]
        return np.round(large).clip(0, 255).astype(np.uint8)


def hqdn3d(low: np.ndarray, strength: int) -> np.ndarray:
    """FFmpeg's real-time denoiser on uint8 (frames, H, W)."""
    if not strength:
        return low
    if not shutil.which("ffmpeg"):
        raise SystemExit("the ArtCNN lines need the ffmpeg program, as PyAV is built without hqdn3d")
    raw = ["-f", "rawvideo", "-pix_fmt", "gray"]
    size = f"{low.shape[2]}x{low.shape[1]}"
    command = ["ffmpeg", "-v", "error", *raw, "-s", size, "-i", "-", "-vf", f"hqdn3d={strength}", *raw, "-"]
    cleaned = subprocess.run(command, input=low.tobytes(), stdout=subprocess.PIPE, check=True).stdout
    return np.frombuffer(cleaned, np.uint8).reshape(low.shape)
