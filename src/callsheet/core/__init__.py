"""The state machine of a run. No I/O, clock or randomness."""
