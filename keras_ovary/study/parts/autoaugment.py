"""A recipe's augmentation search."""

from dataclasses import dataclass, replace

import numpy as np

from keras_ovary.data.cache import CACHE_FIX, load_arrays, pack_json, save_arrays, unpack_json
from keras_ovary.errors import Refusal
from keras_ovary.imaging.augment import Augment, Transform
from keras_ovary.imaging.policies import Operation, Policy
from keras_ovary.study.job import Job
from keras_ovary.study.part import Workload
from keras_ovary.study.splits import assign_groups
from keras_ovary.training.examples import Examples
from keras_ovary.training.plan import TrainingPlan
from keras_ovary.training.schedule import Schedule

FIT_FRACTION, SEARCH_FRACTION = 0.6, 0.4
# The study enlarges its data 21 times: the image itself, and 20 augmented copies.
ENLARGEMENT = 21


@dataclass(frozen=True, kw_only=True)
class FastAutoAugment:
    """Search the training patients for augmentation policies (Lim et al. 2019); an `augment` of `Transfer`.

    A policy is good if a network that was trained without it still classifies held-out scans under it.

    Parameters
    ----------
    base : Transform, optional
        Fixed augmentation before any policy, also for the networks that score the policies.
    splits : int
        The number of splits of the training patients, each with its own scoring network.
    trials : int
        The policies tried on each split.
    keep : int
        The policies kept from each split; each has 5 sub-policies.
    images : int, optional
        The maximum number of images on which a policy is scored.
    schedule : Schedule, optional
        For the scoring networks; by default the study's own, with one pass an epoch.

    Examples
    --------
    >>> search = ko.FastAutoAugment(splits=1, trials=30, keep=4)
    >>> "30 policies were tried" in ko.Transfer("resnet18", augment=search).describe_method()
    True
    """

    base: Transform | None = None
    splits: int = 5
    trials: int = 200
    keep: int = 10
    images: int | None = None
    schedule: Schedule | None = None

    def search(self, name: str, job: Job, plan: TrainingPlan, training: Examples) -> Transform:
        plan = replace(plan, schedule=self.schedule or plan.schedule.with_one_pass())
        sub_policies = [
            part for split in range(self.splits) for part in self._search_split(name, split, job, plan, training)
        ]
        for steps in sub_policies:
            cells = {
                f"operation {n}": f"{op.name} (p {op.probability:.2f}, level {op.level:.2f})"
                for n, op in enumerate(steps, 1)
            }
            job.add_record("Augmentation policy", network=name, **cells)
        job.log.policies[name + job.suffix] = [[vars(op) for op in steps] for steps in sub_policies]
        policy = Policy((*sub_policies, *[()] * round(len(sub_policies) / (ENLARGEMENT - 1))))
        return Augment(self.base, policy) if self.base else policy

    def _search_split(
        self, name: str, split: int, job: Job, plan: TrainingPlan, training: Examples
    ) -> list[tuple[Operation, ...]]:
        from keras_ovary.training.autoaugment import search_policies

        scorer, seed = f"{name}{job.suffix}-scorer", job.derive_seed("search", split)
        result_path = job.directory / f"{scorer}-{split}.policies"
        if not result_path.exists():
            groups = [job.source.groups[key.row] for key in training.keys]
            parts = np.array(assign_groups(groups, training.labels.tolist(), (FIT_FRACTION, SEARCH_FRACTION), seed))
            if not parts.any():
                raise Refusal("The augmentation search needs two training patients of one class. Add patients.")
            fitting = training.select(np.flatnonzero(parts == 0)).augment(self.base)
            held_out = training.select(np.random.default_rng(seed).permutation(np.flatnonzero(parts))[: self.images])
            job.model_cache.train(scorer, plan, fitting, held_out, seed, job.get_weights_path(f"{scorer}-{split}"))
            policies = search_policies(
                lambda images: job.model_cache.networks(scorer, images)["logits"],
                held_out,
                self.trials,
                self.keep,
                seed,
            )
            records = [list(map(vars, steps)) for policy in policies for steps in policy.sub_policies]
            save_arrays(result_path, {"records": pack_json(records)})
        records = unpack_json(load_arrays(result_path, fix=CACHE_FIX)["records"])
        return [tuple(Operation(**values) for values in steps) for steps in records]

    def estimate_seconds(self, workload: Workload, plan: TrainingPlan, example_count: int) -> float:
        from keras_ovary.training import cost

        scorer = workload.model_cache.get_traced_network(
            replace(plan, schedule=self.schedule or plan.schedule.with_one_pass())
        )
        search_count = self.splits * workload.fit_count
        image_count = search_count * self.trials * min(self.images or example_count, example_count * SEARCH_FRACTION)
        forward = cost.measure_forward_seconds(workload.model_cache.networks.get_model(workload.name, plan.config), 1)
        return (
            cost.estimate_training_seconds(scorer, round(example_count * FIT_FRACTION), search_count)
            + image_count * forward
        )

    def describe(self) -> str:
        return (f"{self.base.describe()}, then " if self.base else "") + (
            f"Fast AutoAugment: on each of {self.splits} split{'s' * (self.splits > 1)} of the training patients, "
            f"{self.trials} policies were tried by Bayesian optimisation "
            f"and the best {self.keep} by density matching were kept"
        )
