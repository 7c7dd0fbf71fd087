"""Write Keras's image classifiers as cases for race.py, with random weights and Keras's own results."""

import argparse
import json
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

USUAL = ["Xception", "NASNetMobile", "EfficientNetV2B0", "ConvNeXtTiny", "VGG16"]


def write_case(name: str, folder: Path) -> None:
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    images = np.random.default_rng(0).uniform(0, 255, (4, *model.input_shape[1:])).astype(np.float32)
    # With the initial statistics, activations shrink layer by layer until they are subnormal, and slow.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images, training=True)

    image = images[:1]
    logits = np.asarray(model(image))
    function = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec(image.shape))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.tflite").write_bytes(
        tf.lite.TFLiteConverter.from_concrete_functions([function]).convert()
    )
    np.savez(folder / "inputs.npz", image)
    np.savez(folder / "outputs.npz", logits)
    (folder / "case.json").write_text(json.dumps({"rtol": 0, "atol": 1e-3 * float(np.abs(logits).max())}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", default=USUAL, help="names in keras.applications")
    args = parser.parse_args()
    for name in args.names:
        write_case(name, args.out / name)


if __name__ == "__main__":
    main()
