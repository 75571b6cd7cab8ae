"""Elementary functions for any kind of array, limits of rounding, and checks of numeric arguments."""
