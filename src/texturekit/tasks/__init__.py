"""The jobs that serve every task: extract, evaluate, train and predict."""
