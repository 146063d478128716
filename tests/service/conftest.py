import pytest
from service_fixtures import PostgresServer, ProjectDriver


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def project(tmp_path, monkeypatch):
    with ProjectDriver(tmp_path / "home", monkeypatch) as driver:
        yield driver


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def store_url(request):
    return request.getfixturevalue("postgres").url if request.param == "postgres" else None
