"""The short way to write hidden layers, such as conv32x5,pool2,128, and the default ones."""

import re
from collections.abc import Sequence
from dataclasses import replace

from agd.nn.layers import Conv, Dense, Layer, MaxPool, Shape

# docs/command.md has the measurements behind these.
FOR_TABLES = "64,64"
TABLE_ACTIVATION, IMAGE_ACTIVATION = "tanh", "relu"
# The default network halves images until no side is longer than this.
LAST_SIDE = 4
# Beyond this side the first convolution takes every second position, which quarters the work.
LONGEST_SIDE_WITHOUT_STRIDE = 64

_COUNT = "([1-9][0-9]*)"
_FORMS = "units such as 64, a convolution such as conv32, conv32x5 or conv32x5/2, or a pool such as pool2"


def parse(text: str) -> list[str]:
    """Return each layer's word. 0 is no layers."""
    words = [] if text.strip() == "0" else [word.strip().lower() for word in text.split(",")]
    for number, word in enumerate(words, 1):
        _layer(number, word)
    return words


def default(shape: Shape) -> list[str]:
    """On 28×28 images this is Wang, Tan and Lin's 4-layer network."""
    if len(shape) == 1:
        return parse(FOR_TABLES)
    short, long = sorted(shape[:2])
    words = ["conv32x5"]
    if long > LONGEST_SIDE_WITHOUT_STRIDE:
        words, short, long = ["conv32x5/2"], (short + 1) // 2, (long + 1) // 2
    while long > LAST_SIDE:
        # No pool fits on a strip that is one pixel across.
        if short == 1:
            words, long = [*words, "conv64/2"], (long + 1) // 2
        else:
            short, long = short // 2, long // 2
            words += ["pool2", "conv64"] if long > LAST_SIDE or len(words) == 1 else ["pool2"]
    return words


def layers(words: Sequence[str], shape: Shape) -> list[Layer]:
    """Return the layers for rows of this shape; an error names the layer as it was written."""
    activation = TABLE_ACTIVATION if len(shape) == 1 else IMAGE_ACTIVATION
    built: list[Layer] = []
    for number, word in enumerate(words, 1):
        layer = _layer(number, word)
        try:
            _, shape = layer._sized(shape)
        except ValueError as error:
            advice = "; it cannot follow a dense layer" if built else "; give flat images their --shape"
            raise ValueError(f"hidden layer {number}, {word}: {error}{advice * (len(shape) == 1)}") from None
        built.append(layer if isinstance(layer, MaxPool) else replace(layer, activation=activation))
    return built


def _layer(number: int, word: str) -> Dense | Conv | MaxPool:
    if re.fullmatch(_COUNT, word):
        return Dense(int(word))
    if found := re.fullmatch(f"conv{_COUNT}(?:x{_COUNT})?(?:/{_COUNT})?", word):
        return Conv(int(found[1]), int(found[2] or 3), stride=int(found[3] or 1), padding="same")
    if found := re.fullmatch(f"pool{_COUNT}", word):
        return MaxPool(int(found[1]))
    raise ValueError(f"layer {number} is {word!r}; expected {_FORMS}")
