"""The trained steps: save, load and predict. Never imports Keras."""
