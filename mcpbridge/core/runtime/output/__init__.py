"""Writing lines where a reader may stall or a disk may fill, without stopping and without losing any in silence."""
