"""Gives each test its own ledgerctl session. Copy it beside your tests."""

import os
import urllib.parse
import urllib.request

import pytest


@pytest.fixture(autouse=True)
def ledgerctl_session(request, monkeypatch):
    server = os.environ.get("LEDGERCTL_URL")
    if not server:  # not under ledgerctl record or replay
        return
    session = "/_session/" + urllib.parse.quote(request.node.nodeid, safe="")
    # Says that this test runs, so that replay --partial still expects its calls.
    urllib.request.urlopen(server + session).close()
    for name, value in list(os.environ.items()):
        if value == server or value.startswith(server + "/"):
            monkeypatch.setenv(name, value + session)
