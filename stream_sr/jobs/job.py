"""What to make of one input, and the key that tells whether work on disk was made for it."""

import hashlib
from dataclasses import asdict, dataclass, field
from pathlib import Path

from stream_sr.errors import StreamSRError
from stream_sr.media.options import Encoding, Reading, pictures_in
from stream_sr.settings import Settings

KEY_TAG = "stream_sr_job"
SAMPLE_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Job:
    input: Path
    output: Path
    settings: Settings = field(default_factory=Settings)
    reading: Reading = field(default_factory=Reading)
    encoding: Encoding = field(default_factory=Encoding)
    strip_metadata: bool = False

    @property
    def makes_picture(self) -> bool:
        return self.output.suffix.lower() == ".png"

    @property
    def own_model_digest(self) -> str | None:
        return self.settings.description.rpartition(" model=")[2] if self.settings.model else None

    def key(self) -> str:
        """Changes with the input and with what the user asked for, but not with the hardware or with an upgrade.

        Unset options are left out, so that one which a later version adds leaves the key as it is.
        """
        options = asdict(self.settings) | asdict(self.reading) | asdict(self.encoding)
        options |= {"strip_metadata": self.strip_metadata, "model": self.own_model_digest}
        del options["device"], options["nvdec"]
        return self.digest(repr(sorted(option for option in options.items() if option[1] is not None)))

    def digest(self, options: str) -> str:
        """Of `options` and the input. It reveals neither."""
        digest = hashlib.sha256(options.encode())
        try:
            # Hashing hours of video would take minutes; an edit in the middle shows in the modification time.
            for path in pictures_in(self.input) if self.input.is_dir() else [self.input]:
                status = path.stat()
                digest.update(repr((path.name, status.st_size, status.st_mtime_ns)).encode())
            if self.input.is_file():
                with self.input.open("rb") as file:
                    digest.update(file.read(SAMPLE_BYTES))
                    file.seek(max(0, status.st_size - SAMPLE_BYTES))
                    digest.update(file.read())
        except OSError as error:
            raise StreamSRError(f"cannot read {error.filename or self.input}: {error.strerror}.") from error
        return digest.hexdigest()[:32]
