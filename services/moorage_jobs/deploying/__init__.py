"""Services: their versions, their replicas, and rollouts. A replica is a run of its own, with a parent."""
