"""Network configs: the plain JSON from which a network is built. Imports no Keras.

| kind           | keys                                              | outputs                      |
| classifier     | backbone, variant, size, classes, hidden, dropout | logits, heat                 |
| attention      | backbone, variant, size, classes                  | logits, heat, attention      |
| joint          | encoder, variant, size, reads, pools              | mask, features, cells        |
| unet           | encoder, variant, size, width                     | mask                         |
| unet_plus_plus | the same, depth, and optionally level             | mask, levels                 |

A backbone that is not built in adds `graph`, its Keras JSON. Stored models hold their config, so what one builds must
never change. A new architecture gets a new kind or key.
"""

from collections.abc import Iterator

from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.networks.backbones import BACKBONES, get_backbone
from keras_ovary.networks.backbones.base import Architecture
from keras_ovary.networks.backbones.base import NetworkConfig as NetworkConfig
from keras_ovary.networks.backbones.custom import StoredBackbone

MAX_DEPTH = 4
# Each kind's integer keys, with their minima.
_MINIMA = {
    "classifier": {"size": 1, "classes": 2, "hidden": 0},
    "attention": {"size": 1, "classes": 2},
    "joint": {"size": 1},
    "unet": {"size": 1, "width": 1},
    "unet_plus_plus": {"size": 1, "width": 1, "depth": 1},
}
_MIN_STAGE_COUNTS = {"attention": 3, "unet": 3, "unet_plus_plus": MAX_DEPTH + 1}


def get_architecture(config: NetworkConfig) -> Architecture | None:
    """Of the backbone. The published U-Nets have none."""
    name = config.get("backbone" if "classes" in _MINIMA[config["kind"]] else "encoder")
    if name is None and config["kind"].startswith("unet"):
        return None
    return StoredBackbone() if "graph" in config else get_backbone(str(name))


def get_level(config: NetworkConfig) -> int:
    """The deepest output of a U-Net++ that is built."""
    return int(config["depth"] if config.get("level") is None else config["level"])


def validate_config(config: NetworkConfig) -> None:
    """Reject a config that cannot be built. It is quick, so a run can call it before it reads any scan."""
    kind = config.get("kind")
    if kind not in _MINIMA:
        raise Refusal(
            f"A network of kind {kind!r} is unknown; this release builds {', '.join(_MINIMA)}. "
            "If the model comes from a later release, upgrade keras-ovary."
        )
    raise_if_errors(
        f"A network's {key} must be an integer of at least {minimum}, not {config.get(key)!r}."
        for key, minimum in _MINIMA[kind].items()
        if not isinstance(config.get(key), int) or config[key] < minimum
    )
    raise_if_errors([*_find_backbone_errors(config), *_find_head_errors(config)])


def _find_backbone_errors(config: NetworkConfig) -> Iterator[str]:
    backbone, kind, size = get_architecture(config), config["kind"], config["size"]
    if backbone is None:
        if size % (stride := 2 ** min(MAX_DEPTH, config.get("depth", MAX_DEPTH))):
            yield f"A U-Net's size must be a multiple of {stride}, not {size}. Use {size + -size % stride}."
        return
    yield from backbone.find_config_errors(config)
    if backbone.stage_count < (minimum := _MIN_STAGE_COUNTS.get(kind, 0)):
        names = ", ".join(name for name, other in BACKBONES.items() if other.stage_count >= minimum)
        yield (
            f"A network of kind {kind} reads {minimum} stages of its backbone, and {backbone.title} declares "
            f"{backbone.stage_count}. Choose one of: {names}."
        )
    if kind == "joint":
        last_block = max(backbone.read_blocks, default=-1)
        for key in "reads", "pools":
            if not config.get(key) or not set(config[key]) <= set(range(last_block + 1)):
                yield f"A joint network {key} blocks from 0 to {last_block} of its encoder, not {config.get(key)!r}."


def _find_head_errors(config: NetworkConfig) -> Iterator[str]:
    if config["kind"] == "classifier":
        dropout = config.get("dropout")
        if not isinstance(dropout, int | float) or not 0 <= dropout < 1:
            yield f"dropout must be at least 0 and below 1, not {dropout!r}."
    if config["kind"] == "unet_plus_plus":
        depth, level = config["depth"], get_level(config)
        if depth > MAX_DEPTH:
            yield f"A U-Net++ has a depth of at most {MAX_DEPTH}, not {depth}."
        if not 1 <= level <= depth:
            yield f"A U-Net++ of depth {depth} is pruned to a level from 1 to {depth}, not {level!r}."
