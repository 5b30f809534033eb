import gzip
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
import SimpleITK as sitk

# Processor time, so that a busy machine cannot fail the test.
READ_WITH_MEMORY_LIMIT = """
import resource, sys, time
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
import keras_ovary as ko
for path in sys.argv[1:]:
    start_time = time.thread_time()
    try:
        (ko.read_cohort if path.endswith(("csv", "xlsx")) else ko.read_scan)(path)
    except ko.Refusal as refusal:
        print("limit" in str(refusal).replace(path, ""), time.thread_time() - start_time < 2)
print(sorted({"keras", "tensorflow", "sklearn", "matplotlib"} & set(sys.modules)))
"""


def set_png_header_size(path, image_size):
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", image_size, image_size)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA")
def test_oversized_files_are_rejected_quickly_within_1_gb(save, save_dicom, tmp_path):
    small = np.zeros((4, 4), np.uint8)
    sitk.WriteImage(sitk.Image(4, 4, 4, sitk.sitkUInt8), tmp_path / "a.nii")
    header = bytearray((tmp_path / "a.nii").read_bytes())
    header[42:48] = struct.pack("<3h", 2000, 2000, 2000)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header))
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as workbook:
        workbook.writestr("xl/sharedStrings.xml", bytes(101_000_000))
    paths = [
        set_png_header_size(save("large.png", small), 7000),
        set_png_header_size(save("bomb.png", small), 60000),
        save_dicom("wide.dcm", small, Rows=60000, Columns=60000),
        save_dicom("long.dcm", small, NumberOfFrames=2_000_000_000),
        tmp_path / "a.nii.gz",
        save("a.nrrd", "NRRD0004\ntype: short\ndimension: 3\nsizes: 900 900 900\nendian: little\nencoding: gzip\n\n"),
        save("long.csv", "image,label\n" + "a.png,x\n" * 200_001),
        save("long-mac.csv", "image,label\r" + "a.png,x\r" * 200_001),
        save("wide.csv", "a," * 49_000_000),
        tmp_path / "bomb.xlsx",
    ]
    result = subprocess.run([sys.executable, "-c", READ_WITH_MEMORY_LIMIT, *paths], capture_output=True, text=True)
    assert result.stdout.splitlines() == ["True True"] * len(paths) + ["[]"], result.stderr
