"""Admin policies: code of the installation's own that may change or refuse a spec."""
