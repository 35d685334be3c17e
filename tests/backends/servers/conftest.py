import pytest
from backends.servers.install import INSTALLATIONS
from backends.servers.processes import SERVER_CLASSES, start_servers
from collector.build import BINARY


@pytest.fixture(scope="session")
def running_servers(request, tmp_path_factory):
    """Start the servers that the selected tests use, so that `-k zipkin` starts only one."""
    items = [item for item in request.session.items if "server" in item.fixturenames]
    names = sorted({item.callspec.params["server"] for item in items})
    for program in (BINARY, *(INSTALLATIONS[name].program for name in names)):
        if not program.exists():
            pytest.fail(f"{program} does not exist; `make servers` installs it", pytrace=False)
    with start_servers(tmp_path_factory.mktemp("servers"), names) as servers:
        yield servers


@pytest.fixture(scope="session", params=SERVER_CLASSES)
def server(request, running_servers):
    running_servers[request.param].wait_until_ready()
    return running_servers[request.param]
