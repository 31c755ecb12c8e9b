"""A stored dataset's whole content, for comparing."""

from bvdask.core.schema import RANGE, TEXT


def everything(dataset):
    return dataset.read(0, dataset.n_rows)


def labels(dataset):
    return [dataset.classes[code] for code in dataset.read_labels(0, dataset.n_rows)]


def column(dataset, name):
    """One column's values, with None for missing values."""
    values = everything(dataset).frame()[name].astype(object)
    return values.where(values.notna(), None).tolist()


def kinds(dataset):
    return {column.name: column.kind for column in dataset.layout.columns}


def read_static_array(dataset, name):
    array = dataset.get_static_arrays()[name]
    values = array.compute(0, dataset.n_rows)
    assert values.dtype == {TEXT: object, RANGE: "int64"}.get(array.dtype, array.dtype)
    return values
