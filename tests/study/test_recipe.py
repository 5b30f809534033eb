from dataclasses import replace

import pytest

import keras_ovary as ko
from keras_ovary.study.methods import describe_departures, describe_methods
from keras_ovary.study.recipe import Recipe


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("folds", "5", 5),
        ("folds", "none", None),
        ("masks", "Expert", "expert"),
        ("weights", "none", "none"),
        ("weights", None, None),
        ("sensitivity", "0.9", 0.9),
    ],
)
def test_settings_take_type_that_recipe_declares(name, text, value):
    values, errors = Recipe.load("ovry_dx").parse_settings({name: text})
    assert (values[name], errors) == (value, [])


def test_every_bad_setting_is_named_with_what_it_accepts():
    _, errors = Recipe.load("abus_ii3").parse_settings({"fold": "3", "folds": "2.5", "masks": "manual"})
    assert "masks, folds" in errors[0]
    assert "whole number" in errors[1]
    assert "one of auto, expert" in errors[2]


def test_readme_path_works_away_from_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Recipe.load("recipes/abus_ii3.py").name == "abus_ii3"
    with pytest.raises(ko.Refusal, match="neither a file nor a built-in"):
        Recipe.load("mine/abus_ii3.py")


def test_file_without_study_is_rejected(tmp_path):
    (tmp_path / "empty.py").write_text("x = 1\n")
    with pytest.raises(ko.Refusal, match="must define the function study"):
        Recipe.load(tmp_path / "empty.py")


def test_departures_list_what_differs_from_paper_profile_and_no_path():
    study = Recipe.load("abus_ii3").study
    paper = study(ko.Profile("paper"))
    text = " ".join(describe_departures(study(ko.Profile("fast"), masks="expert", weights="/home/ada/weights"), paper))
    assert "where the paper profile has 299." in text
    assert "expert's mask, where the paper profile has graph cut" in text
    assert "ada" not in text
    assert "paper profile" not in " ".join(describe_departures(paper, paper))


def test_recipes_are_listed_by_title(cli):
    assert "abus_ii3            II3: automatic outline" in cli("recipes").stdout


def test_fetched_weights_serve_machine_with_no_network(cli, tmp_path):
    from keras_ovary.networks.backbones import BACKBONES

    result = cli("weights", "skin_attention", "--out", tmp_path)
    assert result.stdout.split() == [str(BACKBONES["resnet18"].find_weights(tmp_path))]


def test_another_kind_of_decision_is_listed_as_departure():
    study, paper = Recipe.load("ovary_joint").study, ko.Profile("paper")
    (departure,) = describe_departures(study(paper, abstain=False), study(paper))
    assert "study used a threshold" in departure and "has conformal abstention" in departure


def test_methods_name_majority_only_where_it_decides():
    study = Recipe.load("abus_ii3").study(ko.Profile("fast"))
    assert "majority" in describe_methods(study, 2)[-1]
    assert "majority" not in " ".join(describe_methods(replace(study, decide=ko.Conformal()), 2))
