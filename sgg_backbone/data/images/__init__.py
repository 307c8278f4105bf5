"""How an image's annotations relate to its photo, and to the images of other data sets."""
