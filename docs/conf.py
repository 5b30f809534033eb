"""Sphinx settings for `make docs`."""

from keras_ovary import __version__

project = "keras-ovary"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 4
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
autodoc_member_order = "alphabetical"
napoleon_use_ivar = True
napoleon_use_rtype = False
default_role = "py:obj"
