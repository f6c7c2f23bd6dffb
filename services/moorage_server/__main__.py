"""`python -m moorage_server CONFIG.json` is the detached server, or one service of a split one."""

import gc
import json
import sys
import traceback
from pathlib import Path


def main(config_file: Path) -> None:
    gc.disable()  # loading makes little garbage, and looking for it would slow the start
    from moorage.config.server import Settings
    from moorage.errors import MoorageError
    from moorage.home import home
    from moorage_server.layout import Layout
    from moorage_server.network import Network
    from moorage_server.running import run_server, run_services

    gc.freeze()
    gc.enable()
    config, layout = json.loads(config_file.read_bytes()), Layout(home())
    settings = Settings.model_validate(config["settings"])
    try:
        if "service" in config:
            run_services([config["service"]], layout, settings, Network())
        else:
            run_server(layout, settings, on_ready=lambda: None)
    except MoorageError as error:
        sys.exit(" ".join(str(error).split()))  # whoever started it shows the log's last line
    except Exception:
        traceback.print_exc()
        sys.exit(f"It failed unexpectedly. The details are in {layout.logs}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
