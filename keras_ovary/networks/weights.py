"""Locating a built-in backbone's weights by its name. Keras is imported only to download one of its own files."""

from pathlib import Path

from keras_ovary.networks.backbones import BACKBONES


def mobilenet_for(weights: str | Path) -> str:
    """Choose the MobileNet that a source of weights holds.

    Parameters
    ----------
    weights : str or Path
        "hub", "keras", "none" or a directory, as for `Transfer`.

    Returns
    -------
    str
        The backbone "mobilenet" (v1) where `weights` has it, else "mobilenet_v2".

    Examples
    --------
    >>> ko.mobilenet_for("keras"), ko.mobilenet_for("hub")
    ('mobilenet', 'mobilenet_v2')
    """
    path = Path(weights).expanduser() / BACKBONES["mobilenet"].files["keras"].name
    return "mobilenet" if weights == "keras" or path.is_file() else "mobilenet_v2"
