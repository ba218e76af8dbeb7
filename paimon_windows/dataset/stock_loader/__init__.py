"""What a dataset must do when torch's own `DataLoader` reads it."""
