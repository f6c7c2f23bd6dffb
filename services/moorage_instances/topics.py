"""What can be waited for."""

INSTANCES = "instances"
# Changes to who belongs to a fleet and how they are reached, but not to allocations.
MEMBERSHIP = "membership"
REMOVALS = "removals"
# Any change to a rented machine, or to a fleet of them.
RENTALS = "rentals"
ORDERS = "orders"
