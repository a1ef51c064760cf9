"""fastmcp_gateway.py CONFIG"""

import json
import sys
from pathlib import Path

from fastmcp.server import create_proxy

create_proxy(json.loads(Path(sys.argv[1]).read_text())).run(show_banner=False, log_level="ERROR")
