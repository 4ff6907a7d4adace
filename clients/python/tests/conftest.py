import contextlib
import signal

import pytest
from harness import Cluster, eventually
from service import Service

# On a busy machine a node may stall past the default lease, as if dead.
LONG_LEASE = ["--lease", "4s"]

# A shell's background job ignores SIGINT, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def cluster(tmp_path):
    with contextlib.closing(Cluster(tmp_path)) as cluster:
        yield cluster


@pytest.fixture
def steady_cluster(tmp_path):
    """For planned moves."""
    with contextlib.closing(Cluster(tmp_path, flags=LONG_LEASE)) as cluster:
        yield cluster


@pytest.fixture
def node(cluster):
    """A cluster of one node, with no handler."""
    node = cluster.add()
    eventually(lambda: node.get("/readyz"), "the node to be ready")
    return node


@pytest.fixture
def service(cluster):
    return Service(cluster)


@pytest.fixture(scope="session")
def echo(tmp_path_factory):
    """A cluster of one node that answers each request with its payload. Tests share it."""
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("echo"))) as cluster:
        node = cluster.add("--echo", *LONG_LEASE)
        cluster.settle()
        yield node


@pytest.fixture(params=[False, True], ids=["plain", "sealed"])
def key_of(request):
    """Gives the `key_file` with which to reach a node."""
    return lambda node: node.cluster.key_file if request.param else None
