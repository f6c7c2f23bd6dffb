import pytest

# For tests of clients, to which the server's database makes no difference.
on_sqlite_only = pytest.mark.parametrize("_shared", ["sqlite"], indirect=True, scope="session")
