"""Which requests the gateway lets in over HTTP. The app is called in process."""

import httpx2
import pytest

from palette import ToolRuntime
from palette.mcp import asgi_app

LET_IN = 404  # the path has no route, so the app needs no lifespan


async def status(headers, peer="127.0.0.1", **options):
    transport = httpx2.ASGITransport(asgi_app(ToolRuntime(), **options), client=(peer, 1234))
    async with httpx2.AsyncClient(transport=transport, trust_env=False) as http:
        return (await http.post("http://localhost/nothing", headers=headers)).status_code


@pytest.mark.parametrize(
    ("peer", "host", "expected"),
    [
        ("127.0.0.1", "localhost:8000", LET_IN),
        ("::1", "[::1]:8000", LET_IN),
        ("127.0.0.1", "example.com:8000", 403),
        ("127.0.0.1", "localhost.example.com", 403),
        ("127.0.0.1", "[", 403),
        ("192.0.2.1", "localhost:8000", 403),
    ],
)
async def test_without_a_token_both_peer_and_host_must_be_loopback(peer, host, expected):
    assert await status({"Host": host}, peer) == expected


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("https://app.example", LET_IN),
        ("http://localhost:3000", LET_IN),
        ("https://app.example.com", 403),
        ("http://app.example", 403),
        ("null", 403),
    ],
)
async def test_an_origin_must_be_loopback_or_listed_exactly(origin, expected):
    assert await status({"Origin": origin}, origins=["https://app.example"]) == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("Bearer sesame", LET_IN),
        ("bearer sesame", LET_IN),
        ("Basic sesame", 401),
        ("Bearer s", 401),
    ],
)
async def test_the_whole_bearer_token_lets_in_any_peer_and_host(given, expected):
    headers = {"Authorization": given, "Host": "example.com"}
    assert await status(headers, "192.0.2.1", token="sesame") == expected
