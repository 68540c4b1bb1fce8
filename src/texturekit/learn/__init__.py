"""Learning from tables of features: classifiers, regression, splits and scores. Nothing here reads an image."""
