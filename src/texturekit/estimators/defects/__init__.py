"""The defect detector: its plain model, and the scikit-learn estimator over it."""
