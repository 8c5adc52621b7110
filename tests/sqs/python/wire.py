"""SQS requests without an SDK, for what an SDK would not send or would not show."""

import http.client
import json
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from unittest import mock
from urllib.parse import urlencode, urlsplit
from xml.etree import ElementTree

from botocore.auth import SigV4Auth, SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from cluster import REGION

JSON = "application/x-amz-json-1.0"
FORM = "application/x-www-form-urlencoded"
NAMESPACE = "http://queue.amazonaws.com/doc/2012-11-05/"


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        assert self.headers["Content-Type"] == JSON
        return json.loads(self.body)

    def xml(self):
        return ElementTree.fromstring(self.body)

    def find(self, *path):
        return self.xml().findtext("/".join("{*}" + name for name in path))

    def error(self):
        """The status and the legacy code, after checking the shape of the error."""
        assert self.status >= 400, self.body
        if self.headers["Content-Type"] == JSON:
            code, fault = self.headers["x-amzn-query-error"].split(";")
            assert self.json()["__type"]
            assert self.json()["message"]
        else:
            code, fault = self.find("Error", "Code"), self.find("Error", "Type")
            assert self.xml().tag.endswith("ErrorResponse")
            assert self.find("Error", "Message")
            assert self.find("RequestId")
        assert fault == "Sender"
        return self.status, code


class Wire:
    """Builds, signs and sends requests to the first node, as separate steps."""

    def __init__(self, cluster):
        self.cluster = cluster

    def json(self, action, body, path="/"):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": JSON, "X-Amz-Target": f"AmazonSQS.{action}"}
        return AWSRequest("POST", self.cluster.endpoints[0] + path, headers, data=data)

    def form(self, action, fields, path="/", method="POST"):
        """`fields` is a dictionary, or text that is already encoded."""
        encoded = fields if isinstance(fields, str) else urlencode(fields)
        encoded = "&".join(filter(None, [action and f"Action={action}", "Version=2012-11-05", encoded]))
        url = self.cluster.endpoints[0] + path
        if method == "GET":
            return AWSRequest("GET", f"{url}?{encoded}")
        return AWSRequest("POST", url, {"Content-Type": FORM}, data=encoded.encode())

    def sign(self, request, *, key=None, secret=None, token=None, scope=("sqs", REGION), minutes_ago=0, expires=None):
        """Signs in the header, or with `expires` in the query string."""
        credentials = Credentials(key or self.cluster.access_key, secret or self.cluster.secret_key, token)
        signer = SigV4QueryAuth(credentials, *scope, expires) if expires else SigV4Auth(credentials, *scope)
        when = datetime.now(timezone.utc) - timedelta(minutes=minutes_ago)
        # The older botocore has no such function, and always signs for the present.
        with mock.patch("botocore.auth.get_current_datetime", return_value=when, create=True):
            signer.add_auth(request)
        return request

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.cluster.port, timeout=20))

    def start(self, connection, request):
        target = urlsplit(request.url)._replace(scheme="", netloc="").geturl()
        connection.request(request.method, target, request.data or None, dict(request.headers))

    def send(self, request):
        with self.connect() as connection:
            self.start(connection, request)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def call(self, request, **signing):
        return self.send(self.sign(request, **signing))
