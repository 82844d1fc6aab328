"""What a method is written against. Importing it does not import PyTorch."""
