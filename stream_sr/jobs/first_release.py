"""Recognises the work of stream-sr 0.1.0, whose key for a job also covered its version and its shipped weights."""

from pathlib import Path

import av

from stream_sr.jobs import journal
from stream_sr.jobs.job import Job
from stream_sr.media.clock import ticks
from stream_sr.media.plan import VideoPlan

WEIGHTS = {
    "fast": {2: "33524d354a10", 3: "0cdd233c1d70", 4: "c536a2de1a59"},
    "balanced": {2: "660eee108232", 3: "fbe1f53e4e2e", 4: "10395f0ae236"},
    "quality": {2: "eba0623bf4ac", 3: "111a9ec4f5da", 4: "573da749dc2e"},
}
OPTIONS = (
    "({description!r}, "
    "Settings(scale={s.scale}, preset={s.preset!r}, method={s.method!r}, sharpen={s.sharpen}, model=None, "
    "motion={s.motion!r}, device='auto'), "
    "Reading(start_seconds={r.start_seconds}, end_seconds={r.end_seconds}, crop={r.crop}, deinterlace={r.deinterlace}, "
    "field_order={r.field_order!r}, stereo={r.stereo!r}, rate={r.rate!r}), "
    "Encoding(codec={e.codec!r}, crf={e.crf}, lossless={e.lossless}, keep_chroma={e.keep_chroma}), {strip})"
)


def description(job: Job) -> str:
    settings, model = job.settings, job.own_model_digest
    line = f"enhanced by stream-sr 0.1.0: method={settings.method} scale={settings.scale} motion={settings.motion}"
    if settings.method == "fusion":
        sharpen = 0.3 * (settings.preset != "fast") if settings.sharpen is None else settings.sharpen
        line += f" preset={settings.preset} sharpen={sharpen:g}"
        model = model or WEIGHTS.get(settings.preset, {}).get(settings.scale)
    return f"{line} model={model}" if model else line


def key(job: Job) -> str:
    parts = {"s": job.settings, "r": job.reading, "e": job.encoding}
    return job.digest(OPTIONS.format(description=description(job), strip=job.strip_metadata, **parts))


def saved_work(root: Path, job: Job, plan: VideoPlan) -> Path | None:
    """The folder in `root` that this job can carry on from. A new verdict on interlacing shows as another rate."""
    folder = root / f"v1-{key(job)}-av{av.__version__}"
    first = next((record for path in journal.segments(folder).values() for record in journal.read(path)), None)
    return folder if first and first.duration == ticks(1 / plan.rate) else None
