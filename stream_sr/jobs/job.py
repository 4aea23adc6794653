"""What to make of one input, and the key that tells whether work on disk was made for it."""

import hashlib
from dataclasses import dataclass, field, replace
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

    def key(self) -> str:
        """Changes with the input, the model and any setting but the device. Reveals none of them."""
        settings = replace(self.settings, device="auto", model=None)
        options = (
            self.settings.description,
            settings,
            self.reading,
            self.encoding,
            self.strip_metadata,
        )
        digest = hashlib.sha256(repr(options).encode())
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
