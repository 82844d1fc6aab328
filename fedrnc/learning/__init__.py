"""Models, and training them from uint8 images in memory."""
