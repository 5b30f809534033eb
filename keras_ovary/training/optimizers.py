"""The optimiser of a stage."""

from typing import Any

import keras

from keras_ovary.networks.build import Block
from keras_ovary.training.schedule import Stage

_BUILT_IN = {"adam": keras.optimizers.Adam, "nesterov": lambda: keras.optimizers.SGD(momentum=0.9, nesterov=True)}


def create_optimizer(choice: Any, stage: Stage, model: keras.Model, blocks: list[Block]) -> Any:
    """A clone of `choice` at the stage's rate, built for the model's trainable weights."""
    template = _BUILT_IN[choice]() if isinstance(choice, str) else choice
    by_weight = {
        id(weight): stage.get_rate_multiplier(depth)
        for depth, block in enumerate(reversed(blocks))
        for layer in block.layers
        for weight in layer.weights
    }
    multipliers = [by_weight.get(id(weight), 1.0) for weight in model.trainable_variables]
    base: Any = type(template)

    # keras.optimizers.MultiOptimizer has no single learning rate for a decay or a callback to set.
    class Tapered(base):
        def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
            super().update_step(gradient, variable, learning_rate * multipliers[self._get_variable_index(variable)])

    config = template.get_config() | ({} if stage.rate is None else {"learning_rate": float(stage.rate)})
    optimizer = (base if set(multipliers) <= {1.0} else Tapered).from_config(config)
    for name, value in vars(template).items():
        if name.startswith("_exclude_from_weight_decay"):  # Keras leaves these out of the config.
            setattr(optimizer, name, value.copy() if isinstance(value, dict) else value)
    optimizer.build(model.trainable_variables)
    return optimizer
