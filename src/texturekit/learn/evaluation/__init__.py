"""Scores on rows that training did not see."""
