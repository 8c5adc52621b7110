"""Each answer that the tests expect to differ between fabriq and the Kafka of bench/peers. All others are the same."""

from typing import NamedTuple

from wire import Error


class Difference(NamedTuple):
    fabriq: object
    kafka: object


DIFFERENCES = {
    "a transactional producer": Difference(Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, Error.NONE),
    "a compacted topic": Difference(Error.INVALID_CONFIG, Error.NONE),
    "a setting that fabriq does not honour": Difference(Error.INVALID_CONFIG, Error.NONE),
    "partitions that are placed by hand": Difference(Error.INVALID_REPLICA_ASSIGNMENT, Error.NONE),
    "the partitions of a topic by default": Difference(8, 1),
    "the copies of a topic that asks for one": Difference(3, 1),
    # This Kafka is set to take 4 MiB. Its default is 1 MiB too.
    "a batch of 2 MiB": Difference(Error.MESSAGE_TOO_LARGE, Error.NONE),
    "a batch that decompresses to 17 MiB": Difference(Error.MESSAGE_TOO_LARGE, Error.NONE),
    "a record with 65 headers, or one without a name": Difference(Error.INVALID_RECORD, Error.NONE),
    # Clients repeat a batch that is called corrupt.
    "a batch with a wrong checksum": Difference(Error.INVALID_RECORD, Error.CORRUPT_MESSAGE),
    "a session of one second": Difference(Error.NONE, Error.INVALID_SESSION_TIMEOUT),
}
