"""Drop-in subclasses of torch.nn's layers that prepare their weights once."""

from ._any_rank import Conv1d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from ._conv import Conv2d
from ._linear import Linear
from ._pool import MaxPool2d
from ._recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "GRUCell",
    "LSTMCell",
    "Linear",
    "MaxPool2d",
    "RNNCell",
]

# Pickles name a class by its module, so they must name the public one.
for _name in __all__:
    globals()[_name].__module__ = __name__
