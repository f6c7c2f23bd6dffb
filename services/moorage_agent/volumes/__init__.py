"""Volumes on their host: disks that are mounted for a job, and folders that stay."""
