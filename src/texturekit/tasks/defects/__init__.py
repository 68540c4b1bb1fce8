"""Training a defect detector, applying it, and scoring it."""
