"""The real chat routes for the submissions named, with replies that take no time."""

import socket
import sys

import uvicorn

from tests.support.scripted import ScriptedService, listing, variant_of

*names, _, descriptor = sys.argv[1:]
service = ScriptedService(names[0], lambda _: "Good morning.")
service.listed = listing(*(variant_of(name, f"svc_{n:040x}") for n, name in enumerate(names)))
server = uvicorn.Server(uvicorn.Config(service.app.asgi, log_level="critical"))
server.run([socket.socket(fileno=int(descriptor))])
