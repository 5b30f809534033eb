import keras
import pytest

import keras_ovary as ko
from keras_ovary.errors import Refusal

COSINE_DECAY = keras.optimizers.schedules.CosineDecay(1e-3, 100)


@pytest.mark.parametrize(
    ("decay", "epoch", "scores", "factor"),
    [
        (ko.Plateau(0.5, 4), 4, [0.7, 0.7, 0.6, 0.7], 1),
        (ko.Plateau(0.5, 4), 5, [0.7, 0.7, 0.6, 0.7, 0.7], 0.5),
        (ko.Plateau(0.5, 4), 9, [0.7] * 9, 0.25),
        (ko.Plateau(0.5, 4), 6, [0.7, 0.6, 0.6, 0.8, 0.6, 0.6], 1),
        (ko.StepDecay(0.1, 7), 6, [], 1),
        (ko.StepDecay(0.1, 7), 14, [], 0.01),
    ],
)
def test_decay_factor_follows_published_rule(decay, epoch, scores, factor):
    assert decay.compute_factor(0.5, epoch, scores) == pytest.approx(factor)


def test_description_uses_singular_for_one_epoch():
    text = ko.Schedule(ko.Head(0.1, 1), ko.Unfreeze(0.01, 2, 1), decay=ko.Plateau(0.5, 1), patience=1).describe()
    assert text.count("1 epoch") == 3 and "2 epochs" in text and "1 epochs" not in text and "1 blocks" not in text


def test_description_names_keras_settings_but_no_path(tmp_path):
    callbacks = [keras.callbacks.EarlyStopping(patience=3), keras.callbacks.CSVLogger(tmp_path / "log.csv")]
    optimizer = keras.optimizers.AdamW(COSINE_DECAY, weight_decay=0.05)
    assert ko.Schedule(ko.Head(epochs=5), optimizer=optimizer, callbacks=callbacks).describe() == (
        "Training used AdamW (weight_decay 0.05) and batches of 16: the new layers alone (rate CosineDecay "
        "(initial_learning_rate 0.001, decay_steps 100), at most 5 epochs). Each stage ran with Keras's callbacks: "
        "EarlyStopping (patience 3), CSVLogger."
    )


@pytest.mark.parametrize(
    ("stages", "settings", "message"),
    [
        ([ko.Unfreeze(0.1, 1, 4), ko.Unfreeze(0.1, 1, 2)], {}, r"non-decreasing `blocks`; got \[4, 2\]"),
        ([ko.Head(0.1, 0)], {}, "`epochs` must be at least 1"),
        ([ko.Head(epochs=1)], {}, "Every stage needs a `rate`"),
        ([ko.Head(0.1, 1)], {"batch_norm": "frozen"}, "'held' or 'moving'"),
        ([ko.Head(0.1, 1)], {"optimizer": "rmsprop"}, "must be 'adam', 'nesterov' or an instance"),
        ([ko.Head(0.1, 1)], {"optimizer": keras.optimizers.Adam}, "must be 'adam', 'nesterov' or an instance"),
        ([ko.Head(0.1, 1)], {"optimizer": keras.optimizers.Adam(0.05)}, "has the learning rate 0.05, but its stages"),
        ([ko.Head(0.1, 1)], {"optimizer": keras.optimizers.Adam(COSINE_DECAY)}, "its own LearningRateSchedule"),
        ([ko.Head(0.1, 1)], {"callbacks": [keras.callbacks.EarlyStopping("val_auc")]}, "monitor='val_auc'"),
        ([ko.Head(0.1, 1)], {"callbacks": [keras.callbacks.ModelCheckpoint("a.keras")]}, "its own checkpoints"),
        ([ko.Head(0.1, 1)], {"callbacks": [print]}, "instances of keras.callbacks.Callback"),
    ],
)
def test_schedule_rejects_invalid_settings(stages, settings, message):
    with pytest.raises(Refusal, match=message):
        ko.Schedule(*stages, **settings).validate("val_accuracy")
