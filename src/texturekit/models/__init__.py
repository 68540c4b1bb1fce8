"""What the tasks share: the model, its file, the estimator, and the result of an evaluation."""
