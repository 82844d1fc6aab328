"""Large images are decoded one at a time, and small ones side by side."""

import threading

import pytest
from PIL import Image

from fedrnc.data_prep.readers import limits
from fedrnc.data_prep.readers.images import UnreadableImageError, read_image
from fedrnc.settings.sections import Frame
from tests.pictures import encoded, noise, put
from tests.programs import under_a_memory_cap


def test_three_large_images_need_the_memory_of_one(tmp_path):
    content = encoded(Image.new("RGB", (6600, 6600), "teal"), compress_level=1)
    for i in range(3):  # each takes 174 MB, and they get 500
        put(tmp_path / f"{i}.png", content + bytes(i))
    code = """
        from fedrnc.data_prep.own import image_cache
        from fedrnc.settings.sections import Frame
        image_cache.count_cores = lambda: 1  # each thread takes address space
        cache = image_cache.ImageCache(None, folder, Frame(16))
        pictures, problems = cache.scan([file.name for file in folder.iterdir()])
        print(len(pictures), problems)
    """
    assert under_a_memory_cap(code, tmp_path) == ["3 {}"]


def test_a_small_image_does_not_wait_for_another(tmp_path):
    file, read = put(tmp_path / "a.png", noise(99, 99)), []
    other = threading.Thread(target=lambda: read.append(read_image(file, Frame(16))))
    with limits.decoding():
        limits.reserve(1_000_000, 4)
        other.start()
        other.join(10)
        assert read


@pytest.mark.parametrize("options", [{}, {"lossless": True}, {"xmp": b"<x/>"}])
def test_a_webp_is_measured_before_it_is_opened(tmp_path, monkeypatch, options):
    file = put(tmp_path / "a.webp", encoded(noise(300, 70), "WEBP", **options))
    monkeypatch.setattr(limits, "MAX_PIXELS", 300 * 70)
    assert read_image(file, Frame(16)).any()
    monkeypatch.setattr(limits, "MAX_PIXELS", 300 * 70 - 1)
    monkeypatch.setattr(Image, "open", lambda *_, **__: pytest.fail("opened"))
    with pytest.raises(UnreadableImageError, match="more than 20,999 pixels"):
        read_image(file, Frame(16))
