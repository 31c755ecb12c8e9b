"""The sections of the speed table. Each module has `METHOD` and `iter_rows(toy)`."""
