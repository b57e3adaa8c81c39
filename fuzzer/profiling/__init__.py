"""`profile`: which lines and layers of a program make its rounding error, whether it passes or not."""
