"""Reads `[url, title, body]` as JSON and sends it. On failure it prints why and exits with 1."""

import json
import logging
import sys

from apprise import Apprise, AppriseAsset, NotifyFormat, OverflowMode


def main() -> int:
    url, title, body = json.load(sys.stdin.buffer)
    logging.basicConfig(stream=sys.stdout, level=logging.WARNING, format="%(message)s")
    asset = AppriseAsset(
        app_id="plantgate", app_desc="plantgate", image_url_mask="", image_url_logo="", interpret_emojis=False
    )
    service = Apprise.instantiate(url, asset=asset)
    if service is None:
        print("Apprise cannot use this channel's url; check it against the service's page in its manual")
        return 1
    if "overflow=" not in url:  # a service may refuse a long text for ever, and so hold up all behind it
        service.overflow_mode = OverflowMode.SPLIT
    # Declared as text, it is escaped for a service that renders HTML or Markdown.
    return 0 if Apprise(service, asset=asset).notify(body, title, body_format=NotifyFormat.TEXT) else 1


if __name__ == "__main__":
    sys.exit(main())
