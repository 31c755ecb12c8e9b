"""C4.5 on a sample larger than memory. It builds the tree that a fit in memory builds."""
