"""A stock Django REST framework API on loopback: `python drf_app.py ROWS` prints its URL, then serves."""

import sys
from wsgiref.simple_server import make_server

import django
from django.conf import settings

settings.configure(
    SECRET_KEY="for-tests",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth", "rest_framework"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    REST_FRAMEWORK={"PAGE_SIZE": 10, "DEFAULT_THROTTLE_RATES": {"anon": "2/second"}},
)
django.setup()


def routes(rows):
    # These can be imported only once Django is set up.
    from django.contrib.auth.models import Group
    from django.core.management import call_command
    from django.urls import path
    from rest_framework import generics, pagination, serializers, throttling

    class GroupSerializer(serializers.ModelSerializer):
        class Meta:
            model, fields = Group, ["id", "name"]

    class CappedOffsets(pagination.LimitOffsetPagination):
        max_limit = 10

    class CursorById(pagination.CursorPagination):
        ordering = "id"

    def listing(pagination_class, *throttles):
        return generics.ListAPIView.as_view(
            queryset=Group.objects.order_by("id"),
            serializer_class=GroupSerializer,
            pagination_class=pagination_class,
            throttle_classes=throttles,
        )

    call_command("migrate", verbosity=0)
    Group.objects.bulk_create(Group(id=id, name=f"group-{id}") for id in range(1, rows + 1))
    return [
        path("pages", listing(pagination.PageNumberPagination)),
        path("offsets", listing(CappedOffsets)),
        path("cursors", listing(CursorById)),
        path("throttled", listing(pagination.PageNumberPagination, throttling.AnonRateThrottle)),
    ]


if __name__ == "__main__":
    from django.core.handlers.wsgi import WSGIHandler

    urlpatterns = routes(int(sys.argv[1]))
    with make_server("127.0.0.1", 0, WSGIHandler()) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
