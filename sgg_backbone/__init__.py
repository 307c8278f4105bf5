"""Scene graphs: data, models, metrics, training and drawing."""
