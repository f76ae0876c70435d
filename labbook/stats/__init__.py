"""From runs to samples, and the tests, intervals and means over them."""
