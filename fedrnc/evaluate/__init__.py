"""Score a trained model on a folder of labelled images."""
