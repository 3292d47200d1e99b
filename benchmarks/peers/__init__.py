"""The peers. Each module runs in the virtualenv that its file in requirements/ pins, and imports none of hagrid."""

import os

# Set here, so that they are in place before any peer is imported. Scrapy's consoles are among its own settings.
os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
os.environ["DO_NOT_TRACK"] = "1"
