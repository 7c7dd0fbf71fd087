#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["tensorflow", "scikit-learn", "pillow"]
# ///
"""Train a small digit classifier, and write digits.tflite and seven.png next to this script.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, CC BY 4.0). seven.png is one of its images, enlarged,
from the part that training does not see.
"""

from pathlib import Path

import keras  # type: ignore[import-untyped, import-not-found, unused-ignore]
import numpy as np
import tensorflow as tf  # type: ignore[import-untyped, import-not-found, unused-ignore]
from PIL import Image
from sklearn import datasets  # type: ignore[import-untyped, import-not-found, unused-ignore]

HERE = Path(__file__).parent
HELD_OUT = 300


def build() -> keras.Model:
    """Takes an 8x8 image with ink 1 and paper 0, and gives each digit's probability."""
    layers = [
        keras.Input((8, 8, 1), name="image"),
        keras.layers.Conv2D(16, 3, padding="same", activation="relu", name="conv1"),
        keras.layers.MaxPooling2D(name="pool1"),
        keras.layers.Conv2D(16, 3, padding="same", activation="relu", name="conv2"),
        keras.layers.Reshape((256,), name="flatten"),
        keras.layers.Dense(10, activation="softmax", name="digit"),
    ]
    return keras.Sequential(layers, name="digits")


def main() -> None:
    keras.utils.set_random_seed(0)
    data = datasets.load_digits()
    images, labels = (data.images[..., None] / 16).astype(np.float32), data.target
    model = build()
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(images[HELD_OUT:], labels[HELD_OUT:], epochs=30, verbose=0)
    _, accuracy = model.evaluate(images[:HELD_OUT], labels[:HELD_OUT], verbose=0)
    print(f"{accuracy:.1%} of {HELD_OUT} held-out images are classified correctly")

    image = keras.Input((8, 8, 1), batch_size=1, name="image")
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(image, model(image)))
    (HERE / "digits.tflite").write_bytes(converter.convert())
    seven = images[:HELD_OUT][labels[:HELD_OUT] == 7][0, :, :, 0]
    pixels = np.kron(np.round(seven * 255), np.ones((8, 8))).astype(np.uint8)
    Image.fromarray(pixels).save(HERE / "seven.png")


if __name__ == "__main__":
    main()
