"""One file for each format of data set, and what their readers share."""
