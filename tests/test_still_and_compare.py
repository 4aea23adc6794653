import json
import re
import shutil
import subprocess
from fractions import Fraction
from html import unescape

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from stream_sr import StreamSRError, Upscaler
from stream_sr.cli import app
from stream_sr.comparison import run
from stream_sr.methods.planes import blur, shrink
from stream_sr.metrics import psnr
from stream_sr.picture import colours, square_pixels
from stream_sr.settings import METHODS, Settings
from tests.shaken import scene, shaken

TRUTH = scene(144)


def record(path, frames, format="gray", *, times=None):
    with av.open(str(path), "w") as container:
        container.metadata["title"] = "Patient Doe"
        stream = container.add_stream("ffv1", 25)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = format.replace("rgb24", "bgr0")
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format=format)
            frame.pts = times[index] if times else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def still(source, *options):
    output = source.with_name("still.png")
    said = command("still", source, "-o", output, "--overwrite", *options)
    return cv2.imread(str(output), cv2.IMREAD_UNCHANGED), said


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Frame 6 of its 13 shows TRUTH unmoved."""
    frames = np.roll(shaken(TRUTH, 3, 13, noise=2)[0], 6, axis=0)
    return record(tmp_path_factory.mktemp("clip") / "<b onclick=x>{{7}}&'.mkv", np.rint(255 * frames).astype(np.uint8))


def test_the_default_still_is_far_better_than_bicubic_and_is_tagged(clip):
    plain, _ = still(clip, "--scale", 3, "--frame", 6, "--method", "bicubic")
    best, said = still(clip, "--scale", 3, "--frame", 6)
    assert psnr(best, 255 * TRUTH, border=8) > psnr(plain, 255 * TRUTH, border=8) + 4
    assert "Used 13 of 13 frames." in said
    with Image.open(clip.with_name("still.png")) as picture:
        assert re.fullmatch(
            r"enhanced by stream-sr .*=flow-map\+fusion scale=3 .*frames=13", picture.info.pop("Comment")
        )
        assert not picture.info


def gains_db(source, truth, *methods):
    """Over bicubic, for frame 6 at x2. None is the default."""
    options = (("--method", method) if method else () for method in ("bicubic", *methods))
    plain, *others = (psnr(still(source, "--frame", 6, "--bits", 16, *o)[0] / 257, truth, border=8) for o in options)
    return np.subtract(others, plain)


def test_a_still_of_soft_grainy_tissue_is_no_worse_than_bicubic(tmp_path):
    views = 255 * shaken(blur(TRUTH, 2.5), 1, 13, reach=2)[0]
    views += [blur(grain, 0.6) for grain in np.random.default_rng(0).normal(0, 4, views.shape).astype("f")]
    source = record(tmp_path / "grain.mkv", [np.rint(shrink(view, 2)).astype(np.uint8) for view in views])
    # There is no detail to find, so a tie is fair. Taking the grain for noise costs over 2 dB.
    assert gains_db(source, views[6], None, "flow-map").min() > -0.1


def test_the_default_still_beats_both_its_parts_round_a_moving_tool(tmp_path):
    views, tool = 255 * shaken(TRUTH, 1, 13, reach=2)[0], 255 * scene(40, seed=1)
    for index, view in enumerate(views):
        view[50:90, 9 + 7 * index : 49 + 7 * index] = np.rot90(tool, index)
    noise = np.random.default_rng(0).normal(0, 4, (13, 72, 72))
    frames = np.rint([shrink(view, 2) for view in views] + noise).astype(np.uint8)
    best, *parts = gains_db(record(tmp_path / "tool.mkv", frames), views[6], None, "flow-map", "fusion")
    assert best > max(parts) > 0


@pytest.mark.parametrize(("frame", "frames", "scale"), [(0, 3, 5), (12, 3, 8), (6, 1, 2)])
def test_the_default_still_needs_no_frame_on_either_side(clip, frame, frames, scale):
    options = "--frame", frame, "--frames", frames, "--scale", scale, "--crop", "21x17+9+5"
    assert still(clip, *options[:-1], "1x1+0+0")[0].shape == (scale, scale)
    assert psnr(still(clip, *options)[0], still(clip, *options, "--method", "bicubic")[0]) > 25


@pytest.mark.parametrize("method", METHODS)
def test_every_method_makes_a_still_of_the_crop(clip, method):
    scale = 2 if method == "fusion" else 7
    picture, _ = still(clip, "--method", method, "--scale", scale, "--frame", 6, "--frames", 3, "--crop", "21x17+9+5")
    assert picture.shape == (17 * scale, 21 * scale)
    assert psnr(cv2.resize(picture, (63, 51), interpolation=cv2.INTER_AREA), 255 * TRUTH[15:66, 27:90]) > 20


def test_frames_that_do_not_register_are_left_out(tmp_path):
    frames = shaken(TRUTH, 3, 9)[0]
    frames[2], frames[7:] = 1, shaken(scene(144, seed=1), 3, 2)[0]  # A flash, and a cut.
    _, said = still(record(tmp_path / "cut.mkv", np.rint(255 * frames).astype(np.uint8)), "--frame", 4)
    assert "Used 6 of 9 frames; 3 did not register." in said


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        (("--frame", 0), 0),
        (("--frame", 5), 5),
        (("--at", 0.08), 2),
        (("--at", "0:07"), 3),
        (("--at", 8.04), 5),
        ((), 3),
    ],
)
def test_the_chosen_frame_is_the_one_on_show(tmp_path, options, shown):
    frames = [np.full((16, 16), 40 * index, np.uint8) for index in range(6)]
    picture, _ = still(record(tmp_path / "paused.mkv", frames, times=[0, 1, 2, 3, 200, 201]), "--frames", 2, *options)
    assert (picture == 40 * shown).all()


def test_anamorphic_pixels_are_stretched_and_never_squeezed():
    shapes = [square_pixels(np.zeros((30, 30, 1), "f"), Fraction(*aspect)).shape for aspect in ((4, 3), (2, 3))]
    assert shapes == [(30, 40, 1), (45, 30, 1)]


def test_colour_and_depth_survive(tmp_path):
    deep = record(tmp_path / "deep.mkv", [np.full((16, 16), 40_001, np.uint16)], "gray16le")
    assert (still(deep)[0] == 40_001).all()
    assert (still(deep, "--bits", 8)[0] == 156).all()
    coloured = record(tmp_path / "colour.mkv", [np.full((16, 16, 3), (200, 30, 90), np.uint8)], "rgb24")
    assert (still(coloured, "--bits", 16)[0] == np.multiply((90, 30, 200), 257)).all()


@pytest.mark.parametrize(
    ("matrix", "levels", "yuv", "rgb"),
    [
        (1, 1, (235, 128, 128), 255),
        (1, 1, (63, 102, 240), (255, 0, 0)),
        (6, 1, (145, 54, 34), (0, 255, 0)),
        (6, 2, (29, 255, 107), (0, 0, 255)),
    ],
)
def test_colour_bars_decode_by_their_tags(matrix, levels, yuv, rgb):
    frame = av.VideoFrame.from_ndarray(np.full((4, 4, 3), yuv, np.uint8).transpose(2, 0, 1).copy(), format="yuv444p")
    frame.colorspace, frame.color_range = matrix, levels
    np.testing.assert_allclose(255 * colours(frame)[1, 1], rgb, atol=0.99)  # The bars are rounded to whole levels.


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("still", "a.png", "--frame", 13), "numbered 0 to 12"),
        (("still", "a.png", "--at", 9), "past the last frame"),
        (("still", "a.png", "--at", 0, "--frame", 0), "use one of them"),
        (("still", "a.png", "--scale", 9), "scale is 9"),
        (("still", "a.png", "--bits", 0), "bits is 0"),
        (("still", "a.png", "--sharpen", 0.5), "belong to"),
        (("still", "a.png", "--method", "map", "--preset", "fast"), "belong to"),
        (("still", "a.png", "--method", "fusion", "--scale", 5), "scale is 5"),
        (("still", "a.png", "--crop", "90x9+0+0"), "outside"),
        (("still", "a.jpg"), "PNG"),
        (("still", "taken.png"), "exists"),
        (("compare", "taken.html"), "exists"),
        (("compare", "a.html", "--method", "bicubic,best"), "method is 'best'"),
        (("compare", "a.html", "--method", "tv", "--dictionary", "unused"), "add the method"),
        (("compare", "a.html", "--crop", "9x9+0+0"), "at least 24"),
    ],
)
def test_bad_requests_are_refused_and_nothing_is_written(clip, tmp_path, words, message):
    name, output, *options = words
    for taken in ("taken.png", "taken.html"):
        (tmp_path / taken).write_text("mine")
    with pytest.raises(StreamSRError, match=message):
        command(name, clip, "-o", tmp_path / output, *options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine", "mine"]


def test_a_picture_in_an_input_folder_is_never_replaced(tmp_path):
    Image.new("L", (16, 16)).save(tmp_path / "1.png")
    with pytest.raises(StreamSRError, match="also an input"):
        command("still", tmp_path, "-o", tmp_path / "1.png", "--overwrite")


@pytest.mark.parametrize("method", ["fusion", "tikhonov", "gpp"])
def test_compare_scores_what_an_upscaler_would_show(method):
    frames, upscaler = list(shaken(TRUTH, 3, 5)[0]), Upscaler(method=method, device="cpu")
    expected = [upscaler(frame) for frame in frames][-2:]
    np.testing.assert_array_equal(run(Settings(method=method, device="cpu"), frames, 2)[0], expected)


@pytest.fixture(scope="module")
def report(clip):
    command("compare", clip, "-o", clip.with_name("report.html"), "--frame", 6)
    return clip.with_name("report.html").read_text("utf-8")


def test_the_report_stands_alone_and_holds_nothing_of_the_source_but_its_name(clip, report):
    assert "Patient" not in report
    assert str(clip.parent) not in report
    assert "://" not in report


USE_THE_PAGE = """<script>addEventListener("load", async () => {
  const all = query => [...document.querySelectorAll(query)], wipe = document.getElementById("wipe");
  const box = wipe.getBoundingClientRect();
  const at = x => ({ clientX: box.left + x * box.width, clientY: box.top, bubbles: true });
  const drag = (target, from, to) => [["down", from], ["move", to], ["up", to]].forEach(
    ([kind, x]) => target.dispatchEvent(new PointerEvent(`pointer${kind}`, at(x))));
  const before = all(".right .picture")[0].src;
  controls.right.value = "map";
  controls.map.click();
  drag(document.getElementById("divider"), 0.5, 0.25);
  for (const _ of "12") wipe.dispatchEvent(new WheelEvent("wheel", { ...at(0), deltaY: -100 }));
  drag(wipe, 0.75, 0.25);
  await Promise.all(all("img").map(image => image.complete || new Promise(done => image.onload = done)));
  document.body.textContent = JSON.stringify({
    heading: all("h1")[0].textContent, injected: all("b").length, changed: before !== all(".right .picture")[0].src,
    labels: all(".side span").map(label => label.textContent), widths: all(".picture").map(image => image.naturalWidth),
    maps: all(".map").filter(image => !image.hidden && image.naturalWidth).length,
    clip: getComputedStyle(wipe.children[1]).clipPath,
    views: all(".picture").map(image => {
      const own = image.getBoundingClientRect(), pane = image.parentNode.getBoundingClientRect();
      return [own.width / pane.width, (own.left - pane.left) / pane.width];
    }),
    rows: Object.fromEntries(all("tbody tr").map(
      row => [row.dataset.method, [...row.cells].slice(1).map(cell => +cell.textContent)])),
  });
});</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_works_in_a_browser(clip, report, tmp_path):
    (page := tmp_path / "page.html").write_text(report + USE_THE_PAGE, "utf-8")
    flags = "--headless", "--no-sandbox", "--disable-background-networking", "--virtual-time-budget=5000", "--dump-dom"
    words = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(words, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))

    assert (seen["heading"], seen["injected"]) == (clip.name, 0)
    assert (seen["changed"], seen["labels"], seen["widths"], seen["maps"]) == (
        True,
        ["bicubic", "map"] * 2,
        [96] * 4,
        4,
    )
    assert float(re.search(r"([\d.]+)%", seen["clip"])[1]) == pytest.approx(25, abs=1)
    np.testing.assert_allclose(seen["views"], [[2, -0.5]] * 4, atol=0.02)
    assert set(seen["rows"]) == set(METHODS)
    _, nearest_db, nearest_ssim, *_, nearest_faithfulness = seen["rows"]["nearest"]
    assert seen["rows"]["bicubic"][1] > nearest_db
    assert seen["rows"]["flow-map"][2] > nearest_ssim
    assert nearest_faithfulness == 99 > seen["rows"]["bilinear"][5]
