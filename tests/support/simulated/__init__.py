"""What the simulated clouds share."""
