"""Kubernetes as a provider: a machine is a pod that is made for one job, and a disk is a claim."""
