"""What the parts that train a network share."""

from abc import abstractmethod
from collections.abc import Sequence

from keras_ovary.pipeline.view import Orientations
from keras_ovary.study.part import Part, Workload
from keras_ovary.training.plan import TrainingPlan

CONVERSION_SECONDS = 6.0


class NetworkPart(Part):
    cost = "high"
    orientations: Orientations

    @abstractmethod
    def build_plan(self, class_count: int) -> TrainingPlan: ...

    def list_plans(self, class_count: int) -> Sequence[TrainingPlan]:
        return [self.build_plan(class_count)]

    def validate(self, class_count: int) -> None:
        self.build_plan(class_count).validate()

    def count_examples_per_scan(self, workload: Workload) -> float:
        return workload.frames_per_scan

    def estimate_seconds(self, workload: Workload) -> float:
        from keras_ovary.training import cost

        plan, per_scan = self.build_plan(workload.class_count), self.count_examples_per_scan(workload)
        example_count, model_cache = round(workload.training_scan_count * per_scan), workload.model_cache
        seconds = cost.estimate_training_seconds(
            model_cache.get_traced_network(plan), example_count, workload.fit_count
        )
        forward = cost.measure_forward_seconds(
            model_cache.networks.get_model(workload.name, plan.config), self.orientations
        )
        return CONVERSION_SECONDS + seconds + forward * per_scan * workload.transformed_scan_count
