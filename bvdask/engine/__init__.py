"""The engine: plans a study's fits, runs them on an executor and fills the cubes."""
