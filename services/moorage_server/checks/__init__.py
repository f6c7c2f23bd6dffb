"""What `moorage doctor` looks at. None of it changes anything."""
