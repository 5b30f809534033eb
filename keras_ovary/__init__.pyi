from ._version import __version__ as __version__
from .data.options import TableOptions as TableOptions
from .errors import Refusal as Refusal
