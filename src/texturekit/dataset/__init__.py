"""From a user's images and tables to samples: rows of features with their targets and origins."""
