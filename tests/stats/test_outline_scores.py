import numpy as np
import pandas as pd

from keras_ovary.stats.outlines import score_outlines


def test_outline_with_dice_zero_is_missed_and_keeps_its_distance():
    dice = np.repeat([0, 0.8], [5, 55])
    table = pd.DataFrame({"patient": range(60), "dice": dice, "iou": dice, "intersection": dice, "union": 1})
    scores = score_outlines({"U-Net": table.assign(hd95=np.where(dice, 2, 62), r_hd_d=0.1, missed=False)})["U-Net"]
    assert (scores["missed"]["n"], scores["missed"]["total"]) == (5, 60)
    assert scores["hd95"]["mean"]["value"] == 7
