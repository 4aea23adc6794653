"""`stream-sr upscale`"""

import os
import re
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from stream_sr.commands import options
from stream_sr.errors import StreamSRError
from stream_sr.jobs.job import Job
from stream_sr.media.options import CODECS, Encoding, Reading, parse_crop, parse_rate, parse_seconds
from stream_sr.settings import Settings

FAILED, DAMAGED, INTERRUPTED = 1, 3, 130


def _option(panel: str, text: str, *names: str, metavar: str | None = None, default: str | bool = False) -> object:
    return Option(*names, help=text, metavar=metavar, show_default=default, rich_help_panel=panel)


def upscale(
    inputs: Annotated[
        list[Path],
        Argument(metavar="INPUT...", help="Videos, pictures, DICOM files, folders, or - for Y4M.", readable=False),
    ],
    output: Annotated[
        str, Option("--output", "-o", metavar="OUTPUT", help="A .mp4, .mov, .mkv, .webm or .png file, a folder, or -.")
    ],
    scale: options.Scale = 2,
    preset: options.Preset = None,
    method: options.Method = "fusion",
    sharpen: options.Sharpen = None,
    model: options.Model = None,
    motion: options.Motion = "flow",
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="Work on your Ray cluster, as HOST:PORT.")] = None,
    start: Annotated[str, _option("Reading", "Begin here: 90.5 or 1:02:30.", metavar="TIME")] = "0",
    end: Annotated[str | None, _option("Reading", "Stop before this time.", metavar="TIME")] = None,
    crop: Annotated[str | None, _option("Reading", "Only this part, in input pixels.", metavar="WxH+LEFT+TOP")] = None,
    deinterlace: Annotated[
        bool | None, _option("Reading", "Make a frame of each field.", default="if flagged or proved by motion")
    ] = None,
    field_order: Annotated[str | None, _option("Reading", "Which field is first.", metavar="tff|bff")] = None,
    stereo: Annotated[str | None, _option("Reading", "3D with the eyes on alternate lines.", metavar="lines")] = None,
    rate: Annotated[str | None, _option("Reading", "Of numbered pictures.", metavar="FPS", default="25")] = None,
    nvdec: Annotated[bool, _option("Reading", "Decode on an NVIDIA GPU.", "--nvdec")] = False,
    codec: Annotated[str | None, _option("Writing", f"{', '.join(CODECS)}.", metavar="NAME", default="h264")] = None,
    crf: Annotated[int | None, _option("Writing", "Lower is better and larger.", metavar="1..51")] = None,
    lossless: Annotated[bool, _option("Writing", "Keep every value: FFV1 in a .mkv file.", "--lossless")] = False,
    strip_metadata: Annotated[bool, _option("Writing", "Leave out the input's tags.", "--strip-metadata")] = False,
) -> None:
    """Upscale recordings, keeping every frame, its time and the sound. If it is stopped, the same command carries on.

    Exit status: 0 done, 1 failed, 3 done but an input is damaged.
    """
    job = Job(
        input=inputs[0],
        output=Path(output),
        settings=Settings(
            scale=scale,
            preset=preset or "balanced",
            method=method,
            sharpen=sharpen,
            model=model,
            motion=motion,
            device=device,
        ),
        reading=Reading(
            start_seconds=parse_seconds(start),
            end_seconds=None if end is None else parse_seconds(end),
            crop=None if crop is None else parse_crop(crop),
            deinterlace=deinterlace,
            field_order=field_order,
            stereo=stereo,
            rate=None if rate is None else parse_rate(rate),
            nvdec=nvdec,
        ),
        encoding=Encoding(codec=codec, crf=crf, lossless=lossless, keep_chroma=stereo is not None),
        strip_metadata=strip_metadata,
    )
    raise Exit(_run(job, inputs, output, overwrite=overwrite, address=cluster))


def _run(job: Job, inputs: list[Path], output: str, *, overwrite: bool, address: str | None) -> int:
    from stream_sr.jobs.archive import upscale_archive
    from stream_sr.jobs.cluster import connect
    from stream_sr.jobs.console import ConsoleReport, printable
    from stream_sr.jobs.recording import Runner
    from stream_sr.jobs.state import state_folder
    from stream_sr.media.container import PIPE
    from stream_sr.media.plan import FORMATS

    for path in (*inputs, job.output):  # Else a URL's password would be printed, or become a folder's name.
        if re.match(r"[a-zA-Z][\w+.-]+:/", path.as_posix()) and not Path(path.parts[0]).is_dir():
            raise StreamSRError("upscale reads and writes files, not URLs; `stream-sr play` takes those.")
    piped = PIPE in (*inputs, job.output)
    names_folder = output.endswith(("/", os.sep)) or os.path.isdir(output)  # noqa: PTH112 - it never raises.
    names_file = not names_folder and (job.output == PIPE or job.output.suffix.lower() in (*FORMATS, ".png"))
    archive = names_folder or (not names_file and (len(inputs) > 1 or os.path.isdir(job.input)))  # noqa: PTH112
    if len(inputs) > 1 and names_file:
        raise StreamSRError(f"several inputs need a folder as output, not {output}.")
    if piped and (archive or address):
        raise StreamSRError("- needs one input and one output file, and no --cluster.")
    if address and job.encoding.nvenc:
        raise StreamSRError("NVENC cannot be used with --cluster: the packets of unlike cards may not fit one file.")
    if (job.input == PIPE and sys.stdin.isatty()) or (job.output == PIPE and sys.stdout.isatty()):
        raise StreamSRError("- is a terminal here; connect it to a pipe.")

    with ExitStack() as stack:
        report = stack.enter_context(ConsoleReport())
        try:
            cluster = stack.enter_context(connect(address, job.settings.device)) if address else None
            runner = Runner(job, report, overwrite=overwrite, cluster=cluster)
            if not archive:
                whole = runner.run(job)
                if job.output != PIPE:
                    print(printable(f"Wrote {job.output}."))
                return 0 if whole else DAMAGED
            summary = upscale_archive(inputs, job.output, runner)
        except StreamSRError as error:
            saved = not archive and not piped and job.output.name and os.path.exists(state_folder(job.output))  # noqa: PTH110
            report.note(f"{error}{' The work so far is saved: the same command carries on.' if saved else ''}")
            return FAILED
        except KeyboardInterrupt:
            report.note("stopped." if piped else "stopped. The same command carries on from here.")
            if piped:  # A thread may be waiting inside FFmpeg, where nothing but the end of the process reaches it.
                stack.close()
                signal.signal(signal.SIGINT, signal.SIG_DFL)
                signal.raise_signal(signal.SIGINT)
            return INTERRUPTED
        for line in summary.lines():
            report.note(line)
        return FAILED if summary.failed else DAMAGED if summary.damaged else 0
