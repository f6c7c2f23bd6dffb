"""The third runtime. One agent on the server drives a cluster's pods through its API, and keeps its records in them."""
