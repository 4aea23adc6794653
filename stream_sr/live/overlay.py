"""Words to lay over the picture."""

from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int, int]
BLACK, GREEN, AMBER, RED, BLUE = (
    (0, 0, 0, 200),
    (0, 100, 50, 230),
    (150, 90, 0, 240),
    (200, 0, 0, 255),
    (0, 70, 190, 255),
)


@lru_cache(8)
def _font(size_px: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(max(size_px, 1))


def label(text: str, size_px: int, background: Colour) -> Image.Image:
    """White text on a plate that fits it. Tabs part columns."""
    font, margin, pitch = _font(size_px), size_px // 2, round(1.35 * size_px)
    rows = [line.split("\t") for line in text.split("\n")]
    starts = [margin]
    for column in range(max(map(len, rows))):
        widest = max(font.getlength(row[column]) for row in rows if column < len(row))
        starts.append(starts[-1] + round(widest) + 2 * margin)
    image = Image.new("RGBA", (starts[-1] - margin, len(rows) * pitch + margin), background)
    draw = ImageDraw.Draw(image)
    for number, row in enumerate(rows):
        for start, cell in zip(starts, row, strict=False):
            draw.text((start, margin // 2 + (number + 0.5) * pitch), cell, "white", font, anchor="lm")
    return image


def banner(words: str, size: tuple[int, int]) -> Image.Image:
    """A layer that dims the whole picture and crosses it with a red band."""
    width, height = size
    image = Image.new("RGBA", size, (0, 0, 0, 190))
    draw, size_px = ImageDraw.Draw(image), min(width // 11, height // 7)
    draw.rectangle((0, height / 3, width, 2 * height / 3), RED)
    draw.text((width / 2, 0.46 * height), words, "white", _font(size_px), anchor="mm")
    draw.text((width / 2, 0.59 * height), "This picture is not live", "white", _font(size_px // 2), anchor="mm")
    return image
