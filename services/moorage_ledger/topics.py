"""What can be waited for."""

# A change in what something costs, or in a budget.
SPEND = "spend"
# A change in what a limit allows.
LIMITS = "limits"
# A service has confirmed one.
HANDOVERS = "handovers"
# A webhook has changed, or has a new message.
WEBHOOKS = "webhooks"
