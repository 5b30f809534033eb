import hashlib
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import huggingface_hub.constants
import keras
import pytest

import keras_ovary as ko
from keras_ovary.errors import Refusal
from keras_ovary.networks.backbones import BACKBONES, get_backbone

CONTENT = b"stands in for the published weights"
VGG = BACKBONES["vgg16"]


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Empty caches, no network, and a VGG16 whose published files hold CONTENT."""

    def raise_connection_error(*arguments, **keywords):
        raise OSError("no route to host")

    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_connection_error)
    monkeypatch.setattr(keras.utils, "get_file", raise_connection_error)
    checksums = {
        "hub": f"sha256:{hashlib.sha256(CONTENT).hexdigest()}",
        "keras": f"md5:{hashlib.md5(CONTENT).hexdigest()}",
    }
    files = {variant: replace(file, checksum=checksums[variant]) for variant, file in VGG.files.items()}
    monkeypatch.setitem(BACKBONES, "vgg16", replace(VGG, files=files))


def find_weights(name, weights):
    return get_backbone(name).find_weights(weights)


def copy_weights(name, weights, directory):
    return get_backbone(name).copy_weights(224, weights, directory)


def write_file(path, content=CONTENT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.fixture
def cached(tmp_path):
    repository = tmp_path / "hub/models--timm--vgg16.tv_in1k"
    write_file(repository / "refs/main", b"0" * 40)
    return {
        "hub": write_file(repository / "snapshots" / ("0" * 40) / "model.safetensors"),
        "keras": write_file(tmp_path / "keras/models" / VGG.files["keras"].name),
    }


@pytest.mark.parametrize("source", ["hub", "keras"])
def test_cached_weights_need_no_network_and_copy_to_a_directory(source, cached, tmp_path):
    assert find_weights("vgg16", source) == cached[source]
    copy = copy_weights("vgg16", source, tmp_path / "copies")
    cached[source].unlink()
    assert find_weights("vgg16", str(tmp_path / "copies")) == copy
    assert VGG.get_variant(tmp_path / "copies") == source


def test_copy_never_overwrites_other_content(cached, tmp_path):
    copy = copy_weights("vgg16", "hub", tmp_path / "copies")
    assert copy_weights("vgg16", "hub", tmp_path / "copies") == copy
    copy.write_bytes(b"fine-tuned")
    with pytest.raises(Refusal, match="never overwritten"):
        copy_weights("vgg16", "hub", tmp_path / "copies")
    assert copy.read_bytes() == b"fine-tuned"


@pytest.mark.parametrize("source", ["hub", "keras"])
def test_file_corrupted_after_first_use_is_rejected(source, cached):
    find_weights("vgg16", source).write_bytes(CONTENT[:10])
    with pytest.raises(Refusal, match=r"is damaged.*checksum"):
        find_weights("vgg16", source)


@pytest.mark.parametrize("name", ["mobilenet", "mobilenet_v2"])
@pytest.mark.parametrize("command", ["weights", "run"])
def test_partial_mobilenet_file_gives_checksum_error(name, command, cli, phantom_table, tmp_path):
    partial_file = write_file(
        tmp_path / "keras/models" / BACKBONES[name].files["keras"].name, b"\x89HDF\r\n\x1a\n" + bytes(99)
    )
    (recipe := tmp_path / "recipe.py").write_text(
        "import keras_ovary as ko\ndef study(profile):\n"
        f"    return ko.Study(classify=ko.Transfer({name!r}, weights='keras'), split=ko.CrossValidation(2))"
    )
    result = cli(command, recipe, "--out", tmp_path / "out", *(["--data", phantom_table] if command == "run" else []))
    assert result.exit_code == 1
    assert f"{partial_file} is damaged" in result.stderr and "checksum" in result.stderr
    assert not list(tmp_path.glob("out/*.h5"))


def test_keras_downloads_into_its_own_cache_and_keeps_stdout_clean(monkeypatch, capsys, tmp_path):
    def get_file(name, url, cache_dir, cache_subdir):
        print("Downloading", url)
        return str(write_file(Path(cache_dir, cache_subdir, name)))

    monkeypatch.setattr(keras.utils, "get_file", get_file)
    assert find_weights("vgg16", "keras") == tmp_path / "keras/models" / VGG.files["keras"].name
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("backbone", "weights", "message"),
    [
        ("vgg16", "hub", r"\(no route to host\)\. Use weights=keras, weights=DIRECTORY.*weights=none"),
        ("vgg16", "keras", "could not be downloaded.*Use weights=hub, weights=DIRECTORY"),
        ("mobilenet", "hub", "MobileNet has no weights=hub. Use weights=keras"),
        ("resnet18", "keras", "ResNet18 has no weights=keras. Use weights=hub"),
        ("resnet18", "imagenet", "weights=imagenet is not a directory"),
        ("alexnet", "none", "no backbone named 'alexnet'"),
    ],
)
def test_missing_weights_are_rejected_with_the_alternatives(backbone, weights, message):
    with pytest.raises(Refusal, match=message):
        find_weights(backbone, weights)


def test_directory_must_hold_exactly_one_variant(cached, tmp_path):
    with pytest.raises(Refusal, match=r"it needs vgg16\.tv_in1k\.safetensors or vgg16_weights"):
        find_weights("vgg16", tmp_path)
    for source in cached:
        copy_weights("vgg16", source, tmp_path)
    with pytest.raises(Refusal, match="two different sets"):
        find_weights("vgg16", tmp_path)


def test_random_start_needs_no_file(tmp_path):
    assert ko.fetch_weights("ovry_dx", tmp_path, settings={"weights": "none"}) == []
    assert (VGG.get_variant("none"), BACKBONES["mobilenet"].get_variant("none")) == ("hub", "keras")


def test_checking_settings_does_not_import_keras():
    transfer = "ko.Transfer('resnet18', weights='none')"
    code = f"import sys, keras_ovary as ko; {transfer}.validate(2); print('keras' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
