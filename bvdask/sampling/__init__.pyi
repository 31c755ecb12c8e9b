from .arrays import holdout as holdout
from .arrays import training_sample as training_sample
from .protocols import Protocol as Protocol
from .splits import Split as Split
from .train_sizes import resolve_train_sizes as resolve_train_sizes

PROTOCOLS: tuple[str, ...]
