#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["tensorflow", "scikit-image", "scikit-learn"]
# ///
"""Make what conversions.py measures, each in its own folder under FOLDER. A model is one of:

- a Keras application, such as ResNet50, which becomes a SavedModel;
- a float .tflite classifier in a folder that names it, which gets crops of scikit-image's photographs and the int8 file
  that TensorFlow's converter calibrates on them;
- `digits`: the same for examples/digits.tflite with one channel scaled by 300, on the data that train_digits.py credits.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
import skimage
import tensorflow as tf
from tensorflow.lite.python import convert
from tensorflow.lite.python.optimize import calibrator
from tensorflow.lite.tools import flatbuffer_utils

CROPS = 32
DIGITS = Path(__file__).parent.parent / "examples" / "digits.tflite"


def crops(side: int, seed: int) -> np.ndarray:
    """Small pictures get pixels from 0 to 255, as CIFAR models take them, and large ones ImageNet's scaling."""
    rng, found = np.random.default_rng(seed), []
    photos = [skimage.data.chelsea(), skimage.data.astronaut(), skimage.data.coffee(), skimage.data.rocket()]
    for photo in photos * (CROPS // len(photos)):
        size = int(min(photo.shape[:2]) * rng.uniform(0.4, 1))
        top, left = (rng.integers(0, length - size + 1) for length in photo.shape[:2])
        found.append(skimage.transform.resize(photo[top : top + size, left : left + size], (side, side)))
    pixels = np.stack(found)
    scaled = pixels * 255 if side <= 32 else (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return scaled.astype(np.float32)


def quantize(model: bytes, folder: Path, calibration: np.ndarray) -> None:
    """The converter's own two steps after it has made a float file."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "float.tflite").write_bytes(model)
    np.savez(folder / "calibration.npz", calibration)
    calibrated = calibrator.Calibrator(model).calibrate(lambda: ([sample[None]] for sample in calibration))
    (folder / "theirs.tflite").write_bytes(convert.mlir_quantize(calibrated))


def classifier(model: Path, folder: Path) -> None:
    side = tf.lite.Interpreter(str(model)).get_input_details()[0]["shape"][1]
    quantize(model.read_bytes(), folder, crops(side, seed=0))
    np.savez(folder / "held_out.npz", samples=crops(side, seed=1))


def scaled_digits(folder: Path) -> None:
    from sklearn import datasets

    model = flatbuffer_utils.read_model(str(DIGITS))
    graph = model.subgraphs[0]

    def operand(layer: int, at: int) -> np.ndarray:
        tensor = graph.tensors[graph.operators[layer].inputs[at]]
        buffer = model.buffers[tensor.buffer]
        buffer.data = np.array(buffer.data)
        return buffer.data.view(np.float32).reshape(tensor.shape)

    # The layers are a convolution, a pool and a convolution.
    operand(0, 1)[0] *= 300
    operand(0, 2)[0] *= 300
    operand(2, 1)[..., 0] /= 300
    data = datasets.load_digits()
    images = (data.images[..., None] / 16).astype(np.float32)
    quantize(bytes(flatbuffer_utils.convert_object_to_bytearray(model)), folder, images[300:500])
    np.savez(folder / "held_out.npz", samples=images[:300], labels=data.target[:300])


def export(name: str, folder: Path) -> None:
    """Seeded weights, with batch norms that are not the identity."""
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None)
    rng = np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            size = layer.gamma.shape
            layer.set_weights([rng.uniform(low, low + 0.4, size) for low in (0.6, -0.1, -0.2, 0.8)])
    model.export(folder / "saved_model", verbose=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+")
    args = parser.parse_args()
    for model in args.models:
        if model.endswith(".tflite"):
            classifier(Path(model), args.folder / Path(model).parent.name)
        elif model == "digits":
            scaled_digits(args.folder / model)
        else:
            export(model, args.folder / model)


if __name__ == "__main__":
    main()
