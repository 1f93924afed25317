"""A simulated city: worlds drawn from a seed, and their images, LiDAR and labels."""
