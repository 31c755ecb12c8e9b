"""The bundled study declarations, installed as `bvdask_studies`."""
