"""The names under which a study with clinical columns stores and reports its three models."""

IMAGE, CLINICAL, COMBINED = "image", "clinical", "combined"
