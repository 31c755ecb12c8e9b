"""The dataset catalogue and examples, installed as `bvdask_data`."""
