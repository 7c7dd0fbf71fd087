from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def digits():
    return EXAMPLES / "digits.tflite"


@pytest.fixture
def seven():
    image = np.zeros((1, 8, 8, 1), np.float32)
    image[0, 0, 1:7] = 1
    for row in range(1, 8):
        image[0, row, 6 - (row + 1) // 2 : 8 - (row + 1) // 2] = 1
    return image
