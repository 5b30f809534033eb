import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import requests
from PIL import Image

from keras_ovary.data.loading import load_sample
from keras_ovary.data.tables.cohort import read_cohort
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.web.annotation.app import create_app
from keras_ovary.web.annotation.proposals import Proposal
from keras_ovary.web.annotation.session import open_session
from keras_ovary.web.server import create_server, open_listener


class ThresholdProposer:
    """Proposes the bright pixels, with their grey level as its certainty, and fills a box."""

    checksum, metadata = "threshold", SimpleNamespace(organ="breast", synthetic=False)

    def propose_outline(self, sample):
        mask = sample.source_frames[..., 0] > 128
        return Proposal(mask, float(sample.source_frames.max() / 255), "" if mask.any() else "The model declined.")

    def outline_box(self, sample, frame_index, box):
        mask = np.zeros(sample.source_frames.shape[1:3], bool)
        mask[box.slices] = True
        return mask


@pytest.fixture
def proposer():
    return ThresholdProposer()


@pytest.fixture
def lesion():
    mask = np.zeros((80, 100), bool)
    mask[20:40, 30:60] = True
    return mask


@pytest.fixture
def table(tmp_path, lesion):
    """Three scans, whose order by certainty is the second, the third and the first."""
    (tmp_path / "data").mkdir()
    lines = ["image,label,Patient,Note"]
    for index, level in enumerate([250, 150, 200]):
        Image.fromarray(np.where(lesion, level, 40).astype(np.uint8)).save(tmp_path / f"data/malignant-{index}.png")
        lines.append(f"malignant-{index}.png,malignant,00{index},1.50")
    (tmp_path / "data/scans.csv").write_text("\n".join(lines))
    return tmp_path / "data/scans.csv"


@pytest.fixture
def start_session(tmp_path, proposer):
    """A session in tmp_path/out. Starting another ends the previous one."""
    with ExitStack() as stack:

        def start(source, is_prepared=True, **options):
            stack.close()
            session = stack.enter_context(open_session(source, tmp_path / "out", proposer, TableOptions(**options)))
            for scan_id in session.rows if is_prepared else ():
                session.prepare_scan(scan_id)
            session.write_table()
            return session

        yield start


@pytest.fixture
def read_output(tmp_path):
    """The output table's cells, and each row's mask as `run` loads it."""

    def read():
        path = tmp_path / "out/cohort.csv"
        cohort = read_cohort(path, labelled=False)
        assert not cohort.faults
        masks = [load_sample(row).source_mask for row in cohort.rows]
        return pd.read_csv(path, dtype=str, keep_default_na=False), masks

    return read


@pytest.fixture
def serve_session():
    @contextmanager
    def serve(session, token=None):
        server = create_server(create_app(session), "127.0.0.1", token)
        with open_listener("127.0.0.1", 0) as listener:
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
            finally:
                server.should_exit = True
                thread.join()

    return serve


@pytest.fixture
def client():
    with requests.Session() as session:
        session.trust_env = False
        yield session
