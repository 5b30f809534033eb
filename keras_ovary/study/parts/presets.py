"""The locating steps that any recipe can offer under its `masks` setting."""

from typing import Literal

from keras_ovary.imaging.augment import Affine, Augment, Flip, Gamma
from keras_ovary.study.part import Part
from keras_ovary.study.parts.given_mask import GivenMask
from keras_ovary.study.parts.graph_cut import GraphCut
from keras_ovary.study.parts.unet import UNet, UNetPlusPlus
from keras_ovary.study.profile import Profile
from keras_ovary.training.schedule import Cosine, Schedule, Unfreeze

Masks = Literal["auto", "expert", "unet", "unet++", "box"]


def locator(masks: Masks | None, profile: Profile, weights: str | None = None) -> Part | None:
    """Build the locator that a recipe's ``masks`` setting names.

    Parameters
    ----------
    masks : {"auto", "expert", "unet", "unet++", "box"} or None
        The graph cut, the table's masks, a network on the whole scan, or a U-Net from the table's box.
    profile : Profile
        It sizes the networks.
    weights : str, optional
        The source of their encoder's weights.

    Returns
    -------
    Part or None
        For ``Study(locate=...)``.

    Examples
    --------
    >>> ko.locator("auto", ko.Profile("fast"))
    GraphCut()
    """
    if masks is None:
        return None
    if masks in ("auto", "expert"):
        return GraphCut() if masks == "auto" else GivenMask()
    from_box = masks == "box"
    return (UNetPlusPlus if masks == "unet++" else UNet)(
        size=profile.pick(paper=256, fast=160, smoke=64),
        width=profile.pick(paper=32, smoke=8),
        encoder="resnet18",
        weights="hub" if weights in (None, "keras") else str(weights),
        from_box=from_box,
        jitter=0.2 * from_box,
        augment=Augment(Flip(), Gamma(0.3)) if from_box else Augment(Flip(), Affine(0.1, 10, 0.1, 0.2), Gamma(0.3)),
        schedule=Schedule(Unfreeze(1e-3, profile.pick(paper=80, fast=20, smoke=8)), batch=8, decay=Cosine()),
        orientations=2,
    )
