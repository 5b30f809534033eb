"""Decoding image, DICOM and volume files into scans."""
