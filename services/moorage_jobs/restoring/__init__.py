"""What hosts have run since the backup that the server was restored from."""
