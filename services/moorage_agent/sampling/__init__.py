"""What running jobs use."""
