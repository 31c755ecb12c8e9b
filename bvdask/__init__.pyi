from . import algorithms as algorithms
from . import cube as cube
from . import datasets as datasets
from . import learners as learners
from . import papers as papers
from . import plots as plots
from . import report as report
from . import sampling as sampling
from . import stats as stats
from . import study as study
from .core.errors import UserError as UserError
from .cube import from_predictions as from_predictions
from .cube import open_cube as open_cube
from .stats import sign_tests as sign_tests
from .study.api import grid as grid
from .study.api import learning_curves as learning_curves
from .study.diagnosing import diagnose as diagnose
from .study.result import Diagnosis as Diagnosis

__version__: str
