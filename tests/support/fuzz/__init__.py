"""Generated and malformed requests, and a server that may be sent any of them."""
