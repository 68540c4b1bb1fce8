"""Finding defects: anomaly detection that learns from good images."""
