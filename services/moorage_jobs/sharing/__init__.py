"""How users share hosts. Every policy here is a pure function over a snapshot."""
