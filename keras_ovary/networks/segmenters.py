"""U-Net and U-Net++: as published, and with a light decoder on a pretrained encoder.

A node "x{row}_{step}" is `row` halvings down and `step` nodes along its skip path.
"""

from collections.abc import Callable

from keras import KerasTensor, layers

from keras_ovary.networks.layers import KERNEL_INITIALIZER, convolve, normalise_and_rectify, resize

UNET_DEPTH = 4
UNET_DROPOUT = 0.5
# The light decoders' channels at strides 2 to 32, in widths.
LIGHT_CHANNELS = (0.5, 1, 2, 4, 4)

Node = Callable[[list[KerasTensor], KerasTensor, str, str], KerasTensor]


def build_unet(x: KerasTensor, width: int, dtype: str) -> dict[str, KerasTensor]:
    """Ronneberger et al. 2015, padded so that the mask has the image's size."""
    size, skips = x.shape[1], []
    for row in range(UNET_DEPTH + 1):
        if row:
            x = layers.MaxPooling2D(name=f"x{row}_0_pool", dtype=dtype)(x)
        x = _apply_plain_pair(x, width * 2**row, f"x{row}_0", dtype)
        if row >= UNET_DEPTH - 1:
            x = layers.Dropout(UNET_DROPOUT, name=f"x{row}_0_dropout", dtype=dtype)(x)
        skips.append(x)
    return _decode_single_path(skips, _apply_plain_node, size, dtype)


def build_unet_plus_plus(x: KerasTensor, width: int, level: int, dtype: str) -> dict[str, KerasTensor]:
    """Zhou et al. 2018, with the MRI study's 3 x 3 deconvolutions and BatchNorm."""
    size, skips = x.shape[1], []
    for row in range(level + 1):
        if row:
            x = layers.MaxPooling2D(name=f"x{row}_0_pool", dtype=dtype)(x)
        x = _apply_normalised_pair(x, width * 2**row, f"x{row}_0", dtype)
        skips.append(x)
    return _decode_nested_paths(skips, _apply_normalised_node, size, dtype)


def build_light_unet(stages: list[KerasTensor], size: int, width: int, dtype: str) -> dict[str, KerasTensor]:
    """Decodes to stride 4. Enlarging the logits, not the mask, still places the outline between its cells."""
    return _decode_single_path(_project_stages(stages, width, dtype)[1:], _apply_light_node, size, dtype)


def build_light_unet_plus_plus(
    stages: list[KerasTensor], size: int, width: int, level: int, dtype: str
) -> dict[str, KerasTensor]:
    """Decodes to stride 2, since four levels need all five stages of the encoder."""
    return _decode_nested_paths(_project_stages(stages[: level + 1], width, dtype), _apply_light_node, size, dtype)


def _decode_single_path(skips: list[KerasTensor], node: Node, size: int, dtype: str) -> dict[str, KerasTensor]:
    x = skips[-1]
    for step, skip in enumerate(reversed(skips[:-1]), 1):
        x = node([skip], x, f"x{len(skips) - 1 - step}_{step}", dtype)
    return {"mask": _resize_to_input(_compute_logits(x, "mask_logits"), size, "mask")}


def _decode_nested_paths(skips: list[KerasTensor], node: Node, size: int, dtype: str) -> dict[str, KerasTensor]:
    rows = [[skip] for skip in skips]
    for step in range(1, len(rows)):
        for row in range(len(rows) - step):
            rows[row].append(node(rows[row], rows[row + 1][step - 1], f"x{row}_{step}", dtype))
    levels = [_compute_logits(x, f"level{step}_logits") for step, x in enumerate(rows[0][1:], 1)]
    joined = layers.Concatenate(name="levels_joined", dtype="float32")(levels)
    return {"mask": _resize_to_input(levels[-1], size, "mask"), "levels": _resize_to_input(joined, size, "levels")}


def _compute_logits(x: KerasTensor, name: str) -> KerasTensor:
    return layers.Conv2D(1, 1, name=name, dtype="float32")(x)


def _resize_to_input(x: KerasTensor, size: int, name: str) -> KerasTensor:
    return layers.Identity(name=name, dtype="float32")(x) if x.shape[1] == size else resize(x, size, name, "float32")


def _apply_plain_pair(x: KerasTensor, filters: int, name: str, dtype: str) -> KerasTensor:
    settings = {"padding": "same", "activation": "relu", "kernel_initializer": KERNEL_INITIALIZER, "dtype": dtype}
    for number in (1, 2):
        x = layers.Conv2D(filters, 3, name=f"{name}_conv{number}", **settings)(x)
    return x


def _apply_plain_node(left: list[KerasTensor], below: KerasTensor, name: str, dtype: str) -> KerasTensor:
    filters = left[0].shape[-1]
    up = layers.Conv2DTranspose(filters, 2, 2, activation="relu", name=f"{name}_up", dtype=dtype)(below)
    return _apply_plain_pair(layers.Concatenate(name=f"{name}_join", dtype=dtype)([*left, up]), filters, name, dtype)


def _apply_unit(x: KerasTensor, filters: int, kernel: int, name: str, dtype: str) -> KerasTensor:
    return normalise_and_rectify(convolve(x, filters, kernel, name, dtype), name, dtype)


def _apply_normalised_pair(x: KerasTensor, filters: int, name: str, dtype: str) -> KerasTensor:
    return _apply_unit(_apply_unit(x, filters, 3, f"{name}_conv1", dtype), filters, 3, f"{name}_conv2", dtype)


def _apply_normalised_node(left: list[KerasTensor], below: KerasTensor, name: str, dtype: str) -> KerasTensor:
    filters = left[0].shape[-1]
    up = layers.Conv2DTranspose(filters, 3, 2, "same", use_bias=False, name=f"{name}_up", dtype=dtype)(below)
    up = normalise_and_rectify(up, f"{name}_up", dtype)
    return _apply_normalised_pair(
        layers.Concatenate(name=f"{name}_join", dtype=dtype)([*left, up]), filters, name, dtype
    )


def _project_stages(stages: list[KerasTensor], width: int, dtype: str) -> list[KerasTensor]:
    return [
        _apply_unit(stage, max(1, int(width * LIGHT_CHANNELS[row])), 1, f"lateral{row}", dtype)
        for row, stage in enumerate(stages)
    ]


def _apply_light_node(left: list[KerasTensor], below: KerasTensor, name: str, dtype: str) -> KerasTensor:
    """Adds where the published node concatenates, and convolves once."""
    _, grid_size, _, filters = left[0].shape
    up = resize(convolve(below, filters, 1, f"{name}_narrow", dtype), grid_size, f"{name}_up", dtype)
    return _apply_unit(layers.Add(name=f"{name}_add", dtype=dtype)([*left, up]), filters, 3, f"{name}_conv", dtype)
