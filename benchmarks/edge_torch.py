"""The PyTorch baseline of edge.py: the same architectures, in bfloat16, channels-last and inference mode.

Weights are random, which changes no timing. Prints wall and CPU milliseconds as JSON.
"""

import json
import sys
import time
from typing import Any

import numpy as np
import timm
import torch

BACKBONES = {"mobilenet_v2": "mobilenetv2_100", "mobilenet": "mobilenetv1_100"}


class Classifier(torch.nn.Module):
    def __init__(self, backbone: str, hidden: int, classes: int, **_: object) -> None:
        super().__init__()
        self.backbone = timm.create_model(BACKBONES.get(backbone, backbone), num_classes=0)
        layers = torch.nn.Linear(self.backbone.num_features, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, classes)
        self.head = torch.nn.Sequential(*layers)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.backbone.forward_features(images).mean((2, 3)))


def to_tensor(images: np.ndarray) -> torch.Tensor:
    """Permuting the axes of an NHWC array gives channels-last without a copy."""
    return ((torch.from_numpy(images) - 114) / 58).permute(0, 3, 1, 2).bfloat16()


def measure_best_time(models: dict[str, Any], inputs: dict[str, np.ndarray], repeats: int) -> list[float]:
    times = []
    with torch.inference_mode():
        for _ in range(2 + repeats):
            wall, cpu = time.perf_counter(), time.process_time()
            for name, model in models.items():
                model(to_tensor(inputs[name]))
            times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return (1000 * np.min(times, axis=0)).tolist()


def main(inputs: dict[str, np.ndarray], configs: dict[str, Any], thread_count: int, repeats: int) -> None:
    torch.set_num_threads(thread_count)
    models = {
        name: Classifier(**configs[name]).eval().to(torch.bfloat16, memory_format=torch.channels_last)
        for name in inputs
    }
    results = {"PyTorch": measure_best_time(models, inputs, repeats)}
    with torch.no_grad():
        frozen = {
            name: torch.jit.freeze(torch.jit.trace(model, to_tensor(inputs[name]), check_trace=False))
            for name, model in models.items()
        }
    results["PyTorch, traced and frozen"] = measure_best_time(frozen, inputs, repeats)
    print(json.dumps(results))


if __name__ == "__main__":
    main(dict(np.load(sys.argv[1])), json.loads(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
