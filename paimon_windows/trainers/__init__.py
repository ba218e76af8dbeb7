"""All that knows of a stock `DataLoader`, Lightning or Accelerate."""
