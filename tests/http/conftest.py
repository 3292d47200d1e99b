import pytest


@pytest.fixture(params=["requests", "curl"])
def transport(request):
    return request.param
