"""Keeping what is shown in the page's address, and asking for a reload when the server is lost."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from bokeh.document import Document

from .widgets import ALERT, FONT, text

# A CustomJS would need `eval`, which the page's security policy forbids.
SCRIPT = f"""
<div id="lost" role="alert" style="display: none; position: fixed; inset: 0; z-index: 9999;
    place-content: center; background: #ffffffe0; color: {ALERT}; font: 18px {FONT}">
  The connection to the viewer is lost. Reload the page: it keeps your choices.
</div>
<script>
const waiting = setInterval(() => {{
  const page = window.Bokeh?.documents[0], address = page?.get_model_by_name("address");
  if (!address) return;
  clearInterval(waiting);
  const save = () => address.text && history.replaceState(null, "", "?" + address.text);
  address.properties.text.change.connect(save);
  save();
  page.on_event("connection_lost", () => document.getElementById("lost").style.display = "grid");
}}, 50);
</script>
"""


class Address:
    """`saved` is the query with which the page was opened. The page needs `model` and SCRIPT."""

    def __init__(self, document: Document) -> None:
        context: Any = document.session_context
        arguments = context.request.arguments if context else {}
        self.saved = {key: values[0].decode(errors="replace") for key, values in arguments.items()}
        self.model = text("address")
        self.model.visible = False
        # Changes made while the socket is down are lost, so menus and map would disagree after it.
        document.config.reconnect_session = False
        document.config.notify_connection_status = False

    def save(self, query: Mapping[str, str]) -> None:
        self.model.text = urlencode(query)
