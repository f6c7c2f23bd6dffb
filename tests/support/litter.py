import subprocess


def throw_away(folder):
    """Without waiting: a disk that discards what is freed takes minutes over a lab's files."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.run(["setsid", "--fork", "rm", "-rf", folder], check=True, **quiet)
