"""An edge strength that ignores brightness and contrast (Kovesi 1999), from the monogenic signal."""

import cv2
import numpy as np

WAVELENGTHS = (6, 13, 28)
MARGIN = 16


def compute_phase_congruency(image: np.ndarray) -> np.ndarray:
    """From 0 to 1 per pixel: how well the odd parts of three log-Gabor bands agree, as they do on a step."""
    rows, columns = image.shape
    height, width = (cv2.getOptimalDFTSize(length + 2 * MARGIN) for length in image.shape)
    padding = (MARGIN, height - rows - MARGIN), (MARGIN, width - columns - MARGIN)
    spectrum = np.fft.fft2(np.pad((image - image.mean()).astype(np.float32), padding, mode="symmetric"))
    frequency = (np.fft.fftfreq(width) + 1j * np.fft.fftfreq(height)[:, None]).astype(np.complex64)
    radius = np.abs(frequency)
    radius[0, 0] = 1e-9
    # The Riesz transform's two real components are stored as one complex number.
    riesz = 1j * frequency / radius
    odd_sum, amplitude = np.zeros_like(spectrum), np.zeros_like(radius)
    for wavelength in WAVELENGTHS:
        band = spectrum * np.exp(-1.4 * np.log(radius * wavelength) ** 2)
        odd = np.fft.ifft2(band * riesz)
        odd_sum += odd
        amplitude += np.hypot(np.abs(odd), np.fft.ifft2(band).real)
    inner = np.s_[MARGIN : MARGIN + rows, MARGIN : MARGIN + columns]
    # Speckle has random congruency; a floor that scales with the image suppresses it and keeps the invariance.
    return np.abs(odd_sum[inner]) / (amplitude[inner] + amplitude[inner].mean() + 1e-12)
