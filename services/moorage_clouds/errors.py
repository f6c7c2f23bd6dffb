"""How a call to a provider can fail. The type chooses the reaction, and the text is a phrase for the user."""


class CloudError(Exception):
    pass


class Unsure(CloudError):
    """No answer, a fault of the provider's, or throttling. The call may have taken effect, and can be repeated."""


class Refused(CloudError):
    """This call did nothing, and repeating it will not help."""


class SoldOut(Refused):
    """The zone has no such machine just now."""


class NoQuota(Refused):
    """The account may not have more such machines in the region."""


class Denied(Refused):
    """The credentials are missing, expired or another account's, or they lack a permission."""
