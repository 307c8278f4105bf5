"""From a data set or a single image to the inputs of a backbone."""
