from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
WHEELS = ROOT / "build/example-wheels"


def installing_from(folder):
    """Flags for `apply` that keep a job's pip and uv to a folder of wheels."""
    pip = ("PIP_NO_INDEX=1", f"PIP_FIND_LINKS={folder}", "PIP_COMPILE=0")  # compiling is most of an install's time
    uv = ("UV_OFFLINE=1", f"UV_FIND_LINKS={folder}")
    return [word for variable in (*pip, *uv) for word in ("-e", variable)]
