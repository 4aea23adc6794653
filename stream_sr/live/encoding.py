"""H.264 for a feed that cannot wait."""

from dataclasses import dataclass

import av

from stream_sr.live.picture import Geometry
from stream_sr.media.options import Encoding
from stream_sr.media.plan import VideoPlan


@dataclass(frozen=True, kw_only=True)
class LivePlan(VideoPlan):
    def _encoder(self) -> tuple[str, dict[str, str]]:
        """x264's quickest, as it shares the processor with the enhancer. A keyframe each second lets a viewer join."""
        name, options = super()._encoder()
        return name, options | {"preset": "ultrafast", "x264-params": f"keyint={max(1, round(self.rate))}:deblock=0,0"}


def live_plan(first: av.VideoFrame, geometry: Geometry, *, crf: int) -> LivePlan:
    return LivePlan.like(first, container="matroska", encoding=Encoding(crf=crf), **vars(geometry))
