"""Quotas and budgets: the ledger judges them, and the services that spend money heed them."""
