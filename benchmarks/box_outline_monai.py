"""The MONAI baseline of box_outline.py, in bfloat16 and channels-last. It runs in an environment of its own."""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from monai.losses import DiceCELoss
from monai.networks.nets import UNet

BATCH_SIZE = 12


def to_tensor(images: np.ndarray) -> torch.Tensor:
    return (torch.from_numpy(images).permute(0, 3, 1, 2) / 127.5 - 1).contiguous(memory_format=torch.channels_last)


def main(directory: Path, epochs: int) -> None:
    crops = np.load(directory / "crops.npz")
    images, masks = to_tensor(crops["images"]), torch.from_numpy(crops["masks"])[:, None].float()
    torch.manual_seed(0)
    started = time.monotonic()
    network = UNet(2, 3, 1, channels=(16, 32, 64, 128, 256), strides=(2, 2, 2, 2), num_res_units=2, norm="batch")
    network = network.to(memory_format=torch.channels_last)
    loss, optimizer = DiceCELoss(sigmoid=True), torch.optim.Adam(network.parameters(), fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 5e-3, epochs * -(-len(images) // BATCH_SIZE), pct_start=0.05
    )
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).split(BATCH_SIZE):
            flipped = (torch.rand(len(batch)) < 0.5)[:, None, None, None]
            x, y = (torch.where(flipped, part[batch].flip(3), part[batch]) for part in (images, masks))
            with torch.autocast("cpu", torch.bfloat16):
                logits = network(x.contiguous(memory_format=torch.channels_last))
            optimizer.zero_grad()
            loss(logits.float(), y).backward()
            optimizer.step()
            scheduler.step()
    seconds = time.monotonic() - started
    with torch.no_grad():
        logits = network.eval()(to_tensor(crops["validation"]))[:, 0].numpy()
    np.savez(directory / "monai.npz", seconds=seconds, logits=logits)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
