"""A time series: dates tied to each other, their mean, and the borders of the map as all of them show these."""
