"""What a server's logs must not hold."""


def check_no_traceback(home):
    """Shows the first one, in its last lines: a report that is cut short keeps its end."""
    for file in (home / "logs").iterdir():
        _, found, rest = file.read_text().partition("Traceback")
        if found:
            entry = rest.split('\n{"level"')[0].replace("\\n", "\n")
            raise AssertionError(f"a traceback in {file.name}: {entry[-2500:]}")
