from .algorithm import Algorithm as Algorithm
from .algorithm import resolve as resolve
from .algorithm import upgrade_records as upgrade_records
from .built_in import BUILT_IN as BUILT_IN
from .grids import expand_grid as expand_grid
from .records import redact_stored_text as redact_stored_text
from .scripts import stop_if_loading_script as stop_if_loading_script
