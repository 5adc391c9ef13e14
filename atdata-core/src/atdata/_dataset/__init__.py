"""The public face of datasets: their views, their splits, and writing them."""
