"""What all engines in one process share: forks, the garbage collector and the GIL."""
