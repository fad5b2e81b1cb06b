"""Keeping what is shown in the page's address, and asking for a reload when the server is lost."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from bokeh.document import Document
from bokeh.models import CustomJS

from .widgets import ALERT, FONT, text

_LOST = f"""
const notice = Object.assign(document.createElement("div"), {{id: "lost", role: "alert"}});
notice.style.cssText = "position: fixed; inset: 0; z-index: 9999; display: grid; " +
    "place-content: center; background: #ffffffe0; color: {ALERT}; font: 18px {FONT}";
notice.textContent = "The connection to `view` is lost. Reload the page: it keeps your choices.";
if (!document.getElementById("lost")) document.body.append(notice);
"""


class Address:
    """`saved` is the query with which the page was opened. `model` must be put in the layout."""

    def __init__(self, document: Document) -> None:
        context: Any = document.session_context
        arguments = context.request.arguments if context else {}
        self.saved = {key: values[0].decode(errors="replace") for key, values in arguments.items()}
        self.model = text("address")
        self.model.visible = False
        replace = CustomJS(code="history.replaceState(null, '', '?' + cb_obj.text)")
        self.model.js_on_change("text", replace)
        # Changes made while the socket is down are lost, so menus and map would disagree after it.
        document.config.reconnect_session = False
        document.config.notify_connection_status = False
        document.js_on_event("connection_lost", CustomJS(code=_LOST))

    def save(self, query: Mapping[str, str]) -> None:
        self.model.text = urlencode(query)
