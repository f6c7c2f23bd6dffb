ACCESS = "access"
KEYS = "keys"
