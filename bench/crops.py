"""Crops of one frame under several upscalers, side by side, as in the README and the benchmarks page.

python -m bench.crops OUT.png --rows bicubic artcnn_c4f32 balanced [--peers PEERS] [--clip CLIP LEFT TOP]
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from bench.clips import degrade, read_luma
from bench.scoreboard import frame_psnrs, variants
from bench.trust import generated_truth

CROP_PX, ZOOM, LABEL_PX = 96, 3, 22


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--rows", nargs="+", required=True, help="as for the scoreboard")
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--clip", nargs=3, action="append", default=[], metavar=("CLIP", "LEFT", "TOP"))
    parser.set_defaults(scale=2, device="auto")
    options = parser.parse_args()
    scenes = [(generated_truth(), 92, 44), *((read_luma(Path(path)), int(x), int(y)) for path, x, y in options.clip)]
    side = CROP_PX * ZOOM
    sheet = Image.new("L", ((side + 4) * (len(options.rows) + 1) - 4, (side + LABEL_PX) * len(scenes)), 255)
    for line, (truth, x, y) in enumerate(scenes):
        low = degrade(truth, options.scale, "noisy")
        panels = {}
        for row in options.rows:
            tried = [(frame_psnrs(large := way(low), truth).mean(), large) for way in variants(row, options)]
            psnr, large = max(tried, key=lambda pair: pair[0])
            panels[f"{row}, {psnr:.1f} dB"] = large
        for column, (label, frames) in enumerate((panels | {"truth": truth}).items()):
            crop = np.kron(frames[-1, y : y + CROP_PX, x : x + CROP_PX], np.ones((ZOOM, ZOOM), np.uint8))
            left, top = column * (side + 4), line * (side + LABEL_PX)
            sheet.paste(Image.fromarray(crop), (left, top + LABEL_PX))
            ImageDraw.Draw(sheet).text((left + 2, top + 3), label, 0, font_size=15)
    sheet.save(options.output, optimize=True)


if __name__ == "__main__":
    main()
