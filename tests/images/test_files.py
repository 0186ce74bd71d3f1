import struct
import zlib

import numpy as np
import pytest
import toys
from PIL import Image

import trance_lib as tl

COLOUR = toys.tiles(1)[0].crop((0, 0, 32, 24))
GREY = COLOUR.convert("L")


def read(path):
    return np.asarray(tl.load_images(path)[0])


@pytest.mark.parametrize(
    ("name", "variant", "clean"),
    [
        ("grey.png", GREY, GREY),
        ("grey-alpha.png", GREY.convert("LA"), GREY),
        ("cmyk.tif", COLOUR.convert("CMYK"), COLOUR),
        ("deep.png", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), GREY),
        ("deep.tif", Image.fromarray((np.asarray(GREY).astype(np.uint16) * 257).astype(">u2")), GREY),
        ("deep.pgm", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), GREY),
        ("float.tif", Image.fromarray(np.asarray(GREY).astype(np.float32) / 255), GREY),
        ("palette.png", COLOUR.quantize(), COLOUR),
        ("palette.gif", COLOUR.quantize(), COLOUR),
        ("alpha.png", COLOUR.convert("RGBA"), COLOUR),
        ("UPPER.PNG", COLOUR, COLOUR),
        ("a [copy] (2) 写真.png", COLOUR, COLOUR),
    ],
)
def test_a_picture_reads_the_same_however_it_was_saved(tmp_path, name, variant, clean):
    folder = tmp_path / "фото [1]"
    folder.mkdir()
    variant.save(folder / name)
    np.testing.assert_array_equal(read(folder), clean.convert("RGB"))
    np.testing.assert_array_equal(tl.load_images([variant])[0], clean.convert("RGB"))


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "stored"), [(3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270")])
def test_exif_rotation_is_undone(tmp_path, orientation, stored, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    COLOUR.transpose(Image.Transpose[stored]).save(tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    np.testing.assert_array_equal(read(tmp_path), COLOUR)


def test_a_wrong_extension_does_not_matter(tmp_path):
    COLOUR.save(tmp_path / "really-a-png.jpg", format="PNG")
    np.testing.assert_array_equal(read(tmp_path), COLOUR)


def test_transparent_pixels_are_white_whatever_lies_under_them():
    hidden = COLOUR.convert("RGBA")
    hidden.putalpha(0)
    assert np.asarray(tl.load_images(hidden)[0]).min() == 255


def test_clutter_is_skipped_and_paths_are_sorted(tmp_path):
    for name in ["b.png", "a.png", "sub/c.png", ".ipynb_checkpoints/a-checkpoint.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        COLOUR.save(tmp_path / name)
    for name in [".DS_Store", "._a.png", "Thumbs.db", "notes.txt", "README"]:
        (tmp_path / name).write_bytes(b"clutter")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    images = tl.load_images(tmp_path)
    assert [path.name for path in images.paths] == ["a.png", "b.png", "c.png"]
    assert images[1:].paths == images.paths[1:]
    assert images[-1].size == (32, 24)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_truncated_file_is_named_when_it_is_read(tmp_path, suffix):
    path = tmp_path / f"cut.{suffix}"
    Image.effect_noise((200, 200), 50).save(path)
    path.write_bytes(path.read_bytes()[:3000])
    images = tl.load_images(tmp_path)
    with pytest.raises(OSError, match=f"cut.{suffix} is .*damaged.*remove it"):
        images[0]


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    COLOUR.save(tmp_path / "huge.png")
    content = bytearray((tmp_path / "huge.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(ValueError, match="huge.png is past the limit of 150,000,000 pixels"):
        read(tmp_path)


def test_other_bad_input_names_its_cause(tmp_path):
    with pytest.raises(ValueError, match="no images in"):
        tl.load_images(tmp_path)
    with pytest.raises(FileNotFoundError, match="no folder or file"):
        tl.load_images(tmp_path / "absent")
    with pytest.raises(ValueError, match="times as long"):
        tl.load_images(Image.new("RGB", (1, 5000)))[0]
    with pytest.raises(ValueError, match="a path, a PIL image, a tensor or an array, not int"):
        tl.load_images([3])
    (tmp_path / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(OSError, match="phone.HEIC.*save it as JPEG"):
        read(tmp_path)


def test_a_split_is_seeded_and_loses_nothing(tmp_path):
    images = tl.load_images(toys.write_tiles(tmp_path, 10))
    first, second = images.split(6, seed=3)
    assert sorted(first.paths + second.paths) == images.paths
    assert images.split(6, seed=3)[0].paths == first.paths != images.split(6, seed=4)[0].paths
