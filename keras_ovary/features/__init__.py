"""Texture and shape features of an outlined lesion."""
