"""HTTP written by hand, for what no client library would send."""

import http.client
import socket


def head(method, path, length, content_type="application/json", more=""):
    fields = f"Host: 127.0.0.1\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\n{more}"
    return f"{method} {path} HTTP/1.1\r\n{fields}\r\n".encode()


def sent(port, data):
    client = socket.create_connection(("127.0.0.1", port), timeout=60)
    client.sendall(data)
    return client


def reply_on(client):
    reply = http.client.HTTPResponse(client)
    reply.begin()
    reply.body = reply.read()
    return reply
