import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from fedrnc.maths import framing, likeness

SIDES = st.integers(1, 20_000)


@given(SIDES, SIDES, st.sampled_from([16, 17, 32, 98, 224, 512]))
@example(1, 20_000, 16)
@example(100, 400, 224)  # its cells would fill the array, and leave no room
def test_any_picture_fits_and_comes_back(height, width, size):
    shape = framing.fitted(height, width, size)
    assert framing.fitted(width, height, size) == shape[::-1]
    picture = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    image = framing.pack(picture, size)
    assert image.shape == (size, size, 3)
    assert np.array_equal(framing.unpack(image), picture)
    assert len(framing.packed_rows(image[None])) == (shape != (size, size))
    assert likeness.sketch(image)[: likeness.THUMBNAIL].mean() > 100


def test_the_proportions_stay_and_most_patches_are_used():
    for aspect in np.geomspace(1, 255, 500):
        rows, columns = np.divide(framing.fitted(1000, round(1000 * aspect), 224), 14)
        assert 0.9 < columns / rows / aspect < 1.1
        assert (170 if aspect < 10 else 64) < rows * columns <= 256
    assert framing.fitted(48, 384, 224) == (70, 560)


def test_a_sketch_is_of_the_picture_and_not_of_its_packing():
    def halves(height, width):
        picture = np.full((height, width, 3), 200, np.uint8)
        picture[:, : width // 2, 0] = 40
        return likeness.sketch(framing.pack(picture, 224))

    assert np.array_equal(halves(70, 560), halves(224, 224))
    assert np.array_equal(halves(2, 24), halves(224, 224))
