"""What a sandboxed command can connect to. Every server here is the test's own, on loopback."""

import asyncio
import socket

import anyio
import pytest

from acp_agent.loop.proposals import Allow
from acp_agent.workspace.sandbox import network, proxy
from acp_agent.workspace.sandbox.proxy import is_local_address
from tests.sandbox.conftest import python
from tests.support.commands import until

SERVER = """
import socket
server = socket.create_server(('127.0.0.1', 0))
open('port', 'w').write(str(server.getsockname()[1]))
while True: server.accept()[0].sendall(b'from the job')
"""
LOCAL_WORK = """
import asyncio, multiprocessing, os, pty, socket
if __name__ == '__main__':
    server = socket.create_server(('localhost', 0))
    socket.create_connection(server.getsockname())
    unix = socket.create_server('/tmp/own.sock', family=socket.AF_UNIX)
    socket.socket(socket.AF_UNIX).connect('/tmp/own.sock')
    asyncio.run(asyncio.to_thread(pty.openpty))
    with multiprocessing.get_context('forkserver').Pool(1) as pool:
        print(pool.apply(abs, (-42,)))
"""


def talk(address, family="AF_INET"):
    return python(
        f"import socket; s = socket.socket(socket.{family}); s.connect({address!r}); s.send(b'hi'); print(s.recv(99))"
    )


def fetch(url, times=1):
    """Raw, since importing an HTTP client would take longer than the test."""
    return python(f"""
import os, socket
port = int(os.environ['HTTP_PROXY'].rpartition(':')[2])
clients = [socket.create_connection(('127.0.0.1', port)) for _ in range({times})]
for each in clients: each.sendall(b'GET {url} HTTP/1.1\\r\\nHost: site\\r\\nProxy-Connection: keep-alive\\r\\n\\r\\n')
print(*(client.recv(999).split()[1].decode() for client in clients))""")


@pytest.fixture
def site(serve, monkeypatch):
    """Every name leads to the test's server, whose address counts as a remote one."""
    server = serve()
    server.lookups = []

    async def resolve(name, port):
        server.lookups.append(name)
        return [(socket.AF_INET, ("127.0.0.1", server.port))]

    monkeypatch.setattr(proxy, "resolve", resolve)
    monkeypatch.setattr(proxy, "is_local_address", lambda address: False)
    return server


async def test_localhost_unix_sockets_threads_a_forkserver_and_a_pty_work(scratch):
    scratch.file("work.py", LOCAL_WORK)
    assert await scratch.run("python3 work.py") == "42"


async def test_a_jobs_server_answers_the_next_command_and_the_user(scratch):
    await scratch.run(python(SERVER), background=True)
    port = int(await until(lambda: (scratch.project / "port").exists() and (scratch.project / "port").read_text()))
    assert "from the job" in await scratch.run(talk(("127.0.0.1", port)))
    assert "no network in read-only" in await scratch.run(talk(("127.0.0.1", port)), "read-only")
    private = scratch.bench.commands.sandbox()._network
    await until(lambda: port in private._published)
    async with await anyio.connect_tcp("127.0.0.1", port) as stream:
        assert await stream.receive() == b"from the job"
    await scratch.call("job", id=1, stop=True)
    await until(lambda: not private._published)


async def test_a_port_grant_opens_that_port_for_that_call(scratch, serve):
    wanted, other = serve(), serve()
    both = f"{talk(('127.0.0.1', wanted.port))}; {talk(('127.0.0.1', other.port))}"
    text = await scratch.run(both, access={"ports": [wanted.port]})
    assert "served" in text and f"Port {other.port} of the user's localhost is closed" in text
    await scratch.run(both)
    assert (wanted.requests, other.requests) == (["hi"], [])


@pytest.mark.parametrize("name", ["outside.sock", "node_modules/outside.sock", "../outside.sock"])
async def test_an_outside_unix_socket_is_unreachable(scratch, serve, name, monkeypatch):
    (scratch.project / "node_modules").mkdir()
    path = (scratch.project / name).resolve()
    monkeypatch.chdir(scratch.project)
    if len(str(path)) > 100 and "node" in name:
        pytest.skip("the temporary folder's path is too long for a socket")
    server = serve(str(path) if "node" in name else name, socket.AF_UNIX)
    assert "Error" in await scratch.run(talk(name, "AF_UNIX")) and not server.requests


async def test_a_new_host_asks_once_and_the_command_goes_on(scratch, site):
    async def answer():
        assert not site.lookups
        await anyio.sleep(1.1)  # longer than the timeout
        return Allow()

    scratch.answer = answer
    text = await scratch.run(f"echo x >> runs; {fetch('http://site.test/a?b', 10)}", timeout=1)
    assert text == " ".join(["200"] * 10) and (scratch.project / "runs").read_text() == "x\n"
    assert [proposal.access.hosts for proposal in scratch.asked] == [("site.test",)]
    assert site.requests[0] == "GET /a?b HTTP/1.1\r\nHost: site\r\nConnection: close\r\n\r\n"


async def test_a_yes_holds_for_one_command_and_a_no_for_the_session(scratch, site):
    no, scratch.answer = scratch.answer, Allow()
    await scratch.run(fetch("http://site.test/"))
    scratch.answer = no
    for _ in range(2):
        result = await scratch.call("bash", "project", command=fetch("http://site.test/"))
        assert result.exit_code == 0 and "No connection to site.test:80: the user said no." in result.text
    assert len(scratch.asked) == 2 and await scratch.run("echo next") == "next"
    assert await scratch.run(fetch("http://site.test/"), access={"hosts": ["site.test"]}) == "200"


async def test_settings_grants_and_deny_rules_need_no_question(scratch, site):
    await scratch.open(settings={"hosts": ["*.a.test"]}, granted=["b.test"], denied=["no.a.test"])
    text = await scratch.run("; ".join(fetch(f"http://{host}/") for host in ("x.a.test", "b.test", "no.a.test")))
    assert text.startswith("200\n200\n403") and "a deny rule" in text and not scratch.asked


async def test_a_connection_that_times_out_says_so(scratch, site, monkeypatch):
    monkeypatch.setattr(network, "_CONNECT_SECONDS", 0)
    monkeypatch.setattr(asyncio.get_running_loop(), "sock_connect", lambda *_: anyio.sleep_forever())
    text = await scratch.run(fetch("http://site.test/"), access={"hosts": ["site.test"]})
    assert text.startswith("502") and "it could not be reached: timed out." in text


async def test_a_tunnel_carries_bytes_both_ways(scratch, site):
    scratch.answer = Allow()
    text = await scratch.run(
        python("""
import os, socket
client = socket.create_connection(('127.0.0.1', int(os.environ['HTTPS_PROXY'].rpartition(':')[2])))
client.sendall(b'CONNECT site.test:8443 HTTP/1.0\\r\\n\\r\\n'); client.recv(99)
client.sendall(b'inner'); print(client.recv(99))""")
    )
    assert "served" in text and site.requests == ["inner"] and scratch.asked[0].title == "Connect to site.test:8443"


async def test_a_job_waits_for_a_host_until_it_is_read(scratch, site):
    scratch.answer = Allow()
    await scratch.run(f"until [ -e go ]; do sleep 0.01; done; {fetch('http://site.test/')}", background=True)
    scratch.file("go")
    await until(lambda: scratch.bench.commands.jobs[1].sandboxed.command.gate.waiting)
    assert not scratch.asked
    assert (await scratch.call("job", id=1, wait=30)).text.startswith("200")


async def test_an_allowed_name_that_leads_to_loopback_is_refused(scratch, site, monkeypatch):
    monkeypatch.setattr(proxy, "is_local_address", is_local_address)
    await scratch.open(settings={"hosts": ["*"]})
    text = await scratch.run(f"{fetch('http://site.test/')}; {fetch(f'http://127.1:{site.port}/')}")
    assert text.startswith("403\n403") and "its name leads to a local address" in text and not site.requests


async def test_the_users_own_proxy_is_used_and_its_password_stays_outside(scratch, serve):
    own = serve()
    scratch.environ["http_proxy"] = f"http://me:hunter2@127.0.0.1:{own.port}"
    await scratch.open(settings={"hosts": ["site.test"]})
    assert await scratch.run(f"env | grep hunter2; {fetch('http://site.test/a')}") == "200"
    assert own.requests[0].startswith(
        "GET http://site.test:80/a HTTP/1.1\r\nHost: site\r\nProxy-Authorization: Basic bWU6aHVudGVyMg=="
    )


async def test_no_proxy_is_read_as_the_agent_reads_it(scratch, site):
    scratch.environ |= {"http_proxy": "socks5://unused.test", "NO_PROXY": "other.test site.test, 203.0.113.0/24"}
    await scratch.open(settings={"hosts": ["*"]})
    urls = ["http://www.site.test/", "http://203.0.113.7/", "http://else.test/"]
    assert (await scratch.run("; ".join(map(fetch, urls)))).startswith("200\n200\n403")


async def test_a_request_that_is_not_for_a_proxy_is_refused_without_a_question(scratch, site):
    assert await scratch.run("; ".join(map(fetch, ["/", "http://a..b/", "ftp://site.test/"]))) == "400\n400\n400"
