"""A recipe's joint network, which outlines the lesion and pools the features that a probe classifies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from keras_ovary.data.sample import Sample
from keras_ovary.errors import Refusal
from keras_ovary.imaging.augment import Transform
from keras_ovary.networks.backbones import get_backbone
from keras_ovary.pipeline.joint import TwoPassOutline
from keras_ovary.pipeline.locate import ExpertOutline
from keras_ovary.pipeline.radiomics import Components
from keras_ovary.pipeline.step import apply_steps
from keras_ovary.pipeline.view import Orientations, View
from keras_ovary.reporting.cells import format_list
from keras_ovary.study.job import Job
from keras_ovary.study.part import Steps, Workload
from keras_ovary.study.parts.network import NetworkPart
from keras_ovary.study.phrases import describe_orientations
from keras_ovary.study.sampling import collect_examples, jitter_box
from keras_ovary.training.examples import Examples, format_settings
from keras_ovary.training.losses import CrossEntropyAndImageDice
from keras_ovary.training.plan import TrainingPlan
from keras_ovary.training.schedule import Cosine, FineTune, Schedule

DECODER_RATE, BATCH_SIZE, LOSS = 1e-3, 8, CrossEntropyAndImageDice()


@dataclass(frozen=True, kw_only=True)
class Joint(NetworkPart):
    """A locator that also pools the encoder's features under its outline, for a `Probe` to classify.

    It learns from the rows that have a mask. The `Probe` then learns from all rows, under its outlines.

    Parameters
    ----------
    encoder : str
        A built-in backbone.
    size : int
        The input's height and width, in pixels.
    epochs : int
        Each reads every training scan twice: whole, and as its lesion's crop.
    weights : str
        The encoder's: "hub", "keras", "none" or a directory.
    reads : tuple of int, optional
        The decoder reads the encoder after these blocks. Blocks up to the first stay frozen.
    pools : tuple of int, optional
        The features are pooled after these blocks. Blocks above the last of `reads` and `pools` are removed.
    rate : float
        The learning rate of the top block. Lower blocks learn more slowly.
    margin, jitter : float
        Fractions of the lesion's box: added to each side of the crop, and the most by which a side moves in training.
    augment : Transform, optional
        Applied to training images and their masks.
    views : int, optional
        Fix that many augmented variations of each image, so that frozen blocks are computed only once for each.
    orientations : int
        Average the outputs for that many of: upright, mirrored, upside down, transposed.

    Examples
    --------
    >>> ko.Joint(encoder="dinov2_small", size=196, epochs=16).taps
    {'reads': [8, 10, 12], 'pools': [4, 5, 6, 8]}
    """

    title = "joint network"
    outputs = ("mask", "embedding")
    learns_from_masks = True

    encoder: str
    size: int
    epochs: int
    weights: str = "hub"
    reads: tuple[int, ...] | None = None
    pools: tuple[int, ...] | None = None
    rate: float = 2e-4
    margin: float = 0.25
    jitter: float = 0.2
    augment: Transform | None = None
    views: int | None = None
    orientations: Orientations = 2

    @property
    def taps(self) -> dict[str, list[int]]:
        backbone = get_backbone(self.encoder)
        if not backbone.read_blocks:
            raise Refusal(f"{backbone.title} declares no blocks for a Joint to read. Use a built-in `encoder`.")
        reads = self.reads or backbone.read_blocks
        return {"reads": list(reads), "pools": list(self.pools or self.reads or backbone.pool_blocks or reads)}

    @property
    def schedule(self) -> Schedule:
        block_count = max(map(max, self.taps.values())) - min(self.taps["reads"])
        stage = FineTune(DECODER_RATE, self.epochs, block_count, top=self.rate)
        return Schedule(stage, batch=BATCH_SIZE, decay=Cosine(), batch_norm="held")

    def count_examples_per_scan(self, workload: Workload) -> float:
        return workload.frames_per_scan + workload.lesion_frames_per_scan

    def build_plan(self, class_count: int) -> TrainingPlan:
        backbone = get_backbone(self.encoder)
        encoder = {"encoder": backbone.name, **backbone.make_config(self.size, self.weights), **self.taps}
        config = {"kind": "joint", "size": self.size, **encoder}
        return TrainingPlan(
            config=config, backbone=backbone, weights=self.weights, schedule=self.schedule, loss=LOSS, views=self.views
        )

    def fit_fold(self, job: Job) -> Steps:
        scan_view = View(self.size, "scan", orientations=self.orientations)
        lesion_view = replace(scan_view, target="lesion", margin=self.margin)

        def load_outlined(index: int) -> Sample:
            return apply_steps([ExpertOutline()], job.load_prepared(index), job.source.runtime)

        def collect_scans_and_crops(rows: Sequence[int]) -> tuple[Examples, Examples]:
            rows = job.select_masked_rows(rows)
            scans = collect_examples(job, rows, job.load_prepared, scan_view, None, with_masks=True)
            return scans, collect_examples(
                job, rows, load_outlined, lesion_view, partial(jitter_box, self.jitter), with_masks=True
            )

        scans, crops = collect_scans_and_crops(job.train)
        variation = format_settings(self.margin, self.jitter, self.augment)
        training = replace(scans.concatenate(crops).augment(self.augment), variation=variation)
        network = job.train_network(
            self.build_plan(len(job.classes)), training, Examples.concatenate(*collect_scans_and_crops(job.validation))
        )
        has_normal_class = bool(set(scans.labels) - set(crops.labels))
        return TwoPassOutline(network, scan_view, lesion_view, has_normal_class, job.is_volumetric), Components()

    def describe_method(self) -> str:
        reads, pools = (format_list(map(str, blocks)) for blocks in self.taps.values())
        sentences = [
            f"One network outlined each lesion at {self.size} px and pooled features under that outline and along its "
            f"edge. Its encoder was {get_backbone(self.encoder).describe(self.weights)}; a light "
            f"decoder read it after blocks {reads}, and features were pooled after blocks {pools}.",
            f"It read the whole scan, and then the crop round its own outline with a margin of {self.margin:.0%}; "
            "both readings were averaged.",
            f"It learned from whole scans and crops of the rows that had a mask, with {LOSS.describe()}.",
            self.augment and f"Augmentation comprised {self.augment.describe()}.",
            self.views and f"Each image had {self.views} fixed variations, for which frozen blocks were computed once.",
            self.schedule.describe(),
            describe_orientations(self.orientations),
            "Fuzzy c-means divided the outline into hypoechoic and hyperechoic parts.",
        ]
        return " ".join(str(sentence) for sentence in sentences if sentence)
