"""What a diagnosis adds to a study: data checks and reference models."""
