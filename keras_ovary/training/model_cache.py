"""What the jobs of one process share: traced networks and caches. Sharing them changes no result."""

import math
from pathlib import Path

from keras_ovary.data import quota
from keras_ovary.data.cache import load_arrays, make_corruption_error, pack_json, save_arrays, unpack_json
from keras_ovary.data.fingerprint import compute_fingerprint
from keras_ovary.files import compute_checksum, write_atomically
from keras_ovary.networks.build import copy_by_name
from keras_ovary.networks.configs import NetworkConfig
from keras_ovary.networks.keras_executor import KerasExecutor
from keras_ovary.training.checkpoint import RETRAIN_FIX
from keras_ovary.training.examples import Examples, derive_seed
from keras_ovary.training.plan import Epoch, TrainingPlan
from keras_ovary.training.traced import TracedNetwork
from keras_ovary.training.trainer import Trainer


class ModelCache:
    def __init__(self, cache_directory: Path) -> None:
        self.networks = KerasExecutor()
        self._cache_directory = cache_directory
        self._traced: dict[str, TracedNetwork] = {}

    def get_traced_network(self, plan: TrainingPlan) -> TracedNetwork:
        if (key := compute_fingerprint(plan)) not in self._traced:
            self._traced[key] = TracedNetwork(plan)
        return self._traced[key]

    def can_cache(self, plan: TrainingPlan, example_count: int) -> bool:
        """Whether the frozen layers' outputs for all views, at two bytes a value, stay within the cache's quota."""
        trunk = self.get_traced_network(plan).trunk if plan.views else None
        value_count = sum(math.prod(output.shape[1:]) for output in trunk.outputs) if trunk else 0
        return 2 * value_count * (plan.views or 0) * example_count <= quota.MAX_CACHE_BYTES

    def train(
        self, name: str, plan: TrainingPlan, training: Examples, validation: Examples, seed: int, weights: Path
    ) -> list[Epoch]:
        """Train into the file `weights`, or resume that training, and make the network runnable under `name`."""
        history, checkpoint = weights.with_suffix(".history"), weights.with_suffix(".checkpoint")
        if not (history.exists() and weights.exists()):
            history.unlink(missing_ok=True)
            network = self.get_traced_network(plan)
            cache_directory = self._cache_directory / f"frozen-{derive_seed(name)}"
            epochs = Trainer(network, seed, checkpoint, name).train(training, validation, cache_directory)
            with write_atomically(weights) as temporary_path:
                network.model.save_weights(temporary_path)
            save_arrays(history, {"record": pack_json({"epochs": epochs, "checksum": compute_checksum(weights)})})
            checkpoint.unlink(missing_ok=True)
        record = unpack_json(load_arrays(history, fix=RETRAIN_FIX)["record"])
        if compute_checksum(weights) != record["checksum"]:
            raise make_corruption_error(weights, "it does not match its checksum", RETRAIN_FIX)
        self.networks.load(name, plan.config, weights)
        return list(record["epochs"])

    def prune(self, source: str, name: str, config: NetworkConfig, weights: Path) -> None:
        """Store the part of a loaded network that the config keeps, and make it runnable under `name`."""
        copy_by_name(self.networks.models[source], self.networks.get_model(name, config))
        with write_atomically(weights) as temporary_path:
            self.networks.models[name].save_weights(temporary_path)
