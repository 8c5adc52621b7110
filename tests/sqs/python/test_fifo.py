"""Order, group locks and deduplication."""

import hashlib

from queues import attributes_md5, bodies, entries, md5, numbered, parked_poll, refused, text, unique


def test_a_call_drains_one_group_before_the_next(fifo):
    for number, group in enumerate(["g1", "g2", "g1", "g1"]):
        fifo.send(f"{group}-{number}", group)
    assert bodies(fifo.poll(wait=5)) == ["g1-0", "g1-2", "g1-3", "g2-1"]


def test_a_message_that_is_visible_again_waits_for_those_in_flight_behind_it(fifo):
    fifo.send_all(["a", "b", "c"])
    first, *rest = fifo.take(3)
    fifo.hide(first, 0)
    assert fifo.poll() == []
    for message in rest:
        fifo.delete(message)
    assert bodies(fifo.take(1)) == ["a"]


def test_order_holds_across_batches_and_nodes(cluster, fifo):
    nodes = [fifo.through(cluster.client(node)) for node in range(3)]
    sent, received = numbered(30), []
    for index, node in enumerate(nodes):
        node.send_all(sent[index * 10 :][:10])
    for turn in range(len(sent)):
        if len(received) < len(sent):
            messages = nodes[turn % 3].poll(7, wait=5)
            nodes[turn % 2].delete_message_batch(
                Entries=entries({"ReceiptHandle": m["ReceiptHandle"]} for m in messages)
            )
            received += messages
    assert bodies(received) == sent
    numbers = [int(message["Attributes"]["SequenceNumber"]) for message in received]
    assert numbers == sorted(set(numbers))


def test_a_message_carries_its_fifo_fields(fifo):
    punctuation = "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"
    sent = fifo.send(group=punctuation, dedup="d" * 128)
    assert sent["SequenceNumber"].isdecimal()
    assert int(sent["SequenceNumber"]) < 1 << 128
    fields = {
        "MessageGroupId": punctuation,
        "MessageDeduplicationId": "d" * 128,
        "SequenceNumber": sent["SequenceNumber"],
    }
    assert fifo.one(AttributeNames=list(fields))["Attributes"] == fields


def test_a_group_stays_locked_until_its_last_delivery_is_deleted(fifo):
    fifo.send_all(["a", "b", "c"])
    first, second = fifo.poll(2, wait=5)
    fifo.delete(first)
    with parked_poll(fifo) as poll:
        fifo.delete(second)
        assert bodies(poll.result(5)) == ["c"]


def test_a_duplicate_has_the_first_ids_and_its_own_digests(cluster, fifo):
    first = fifo.send("first", dedup="d", MessageAttributes={"n": text("1")})
    again = fifo.through(cluster.client(1)).send("again", dedup="d", MessageAttributes={"n": text("2")})
    assert (again["MessageId"], again["SequenceNumber"]) == (first["MessageId"], first["SequenceNumber"])
    assert again["MD5OfMessageBody"] == md5("again")
    assert again["MD5OfMessageAttributes"] == attributes_md5({"n": text("2")})
    assert bodies(fifo.poll(wait=5)) == ["first"]


def test_deduplication_spans_groups_nodes_and_batches(cluster, fifo):
    nodes = [fifo.through(cluster.client(node)) for node in range(3)]
    sent = [nodes[number % 3].send(group=f"g{number}", dedup="d") for number in range(12)]
    assert len({result["MessageId"] for result in sent}) == 1
    batch = entries({"MessageBody": "x", "MessageGroupId": group, "MessageDeduplicationId": "e"} for group in "abcdef")
    sent = fifo.send_message_batch(Entries=batch)["Successful"]
    assert [result["MessageId"] for result in sent] == [sent[0]["MessageId"]] * 6
    fifo.settles_at(visible=2)


def test_content_based_deduplication_hashes_the_body_alone(create):
    fifo = create(fifo=True, ContentBasedDeduplication="true")
    for value in ("1", "2"):
        fifo.send_message(MessageBody="é", MessageGroupId="g", MessageAttributes={"n": text(value)})
    fifo.send("é", dedup="explicit")
    received = [message["Attributes"]["MessageDeduplicationId"] for message in fifo.poll(wait=5)]
    assert received == [hashlib.sha256("é".encode()).hexdigest(), "explicit"]


def test_purge_forgets_deduplication_ids(fifo):
    fifo.send("before", dedup="d")
    fifo.purge_queue()
    fifo.send("after", dedup="d")
    assert bodies(fifo.poll(wait=5)) == ["after"]


def test_group_and_deduplication_ids_are_required_and_checked(fifo):
    with refused("MissingParameter"):
        fifo.send_message(MessageBody="x", MessageDeduplicationId="d")
    with refused("InvalidParameterValue"):
        fifo.send_message(MessageBody="x", MessageGroupId="g")
    for bad in ("a b", "é", "x" * 129):
        for field in ("group", "dedup"):
            with refused("InvalidParameterValue"):
                fifo.send(**{field: bad})
        with refused("InvalidParameterValue"):
            fifo.poll(ReceiveRequestAttemptId=bad)
    fifo.settles_at()


def test_only_the_queue_sets_a_delay(create):
    fifo = create(fifo=True, DelaySeconds=900)
    with refused("InvalidParameterValue"):
        fifo.send(DelaySeconds=1)
    fifo.send(DelaySeconds=0)
    fifo.settles_at(delayed=1)


def test_an_attempt_id_repeats_its_answer_on_any_node(cluster, fifo):
    def attempt(node):
        messages = fifo.through(cluster.client(node)).poll(wait=5, ReceiveRequestAttemptId="attempt")
        return [(message["Body"], message["MessageId"], message["ReceiptHandle"]) for message in messages]

    fifo.send_all(["a", "b"])
    first = attempt(0)
    assert [body for body, *_ in first] == ["a", "b"]
    assert attempt(1) == attempt(2) == first
    assert fifo.poll(ReceiveRequestAttemptId=unique()) == []
    for *_, handle in first:
        fifo.delete_message(ReceiptHandle=handle)
    fifo.settles_at()


def test_an_attempt_id_restarts_visibility(fifo):
    fifo.send()
    attempt = {"ReceiveRequestAttemptId": "attempt", "VisibilityTimeout": 3}
    message = fifo.one(**attempt)
    assert fifo.poll(wait=2) == []
    assert fifo.one(**attempt)["ReceiptHandle"] == message["ReceiptHandle"]
    assert fifo.poll(wait=2) == []


def test_an_attempt_id_does_not_bring_back_a_deleted_message(fifo):
    fifo.send("deleted")
    fifo.delete(fifo.one(ReceiveRequestAttemptId="attempt"))
    assert fifo.poll(ReceiveRequestAttemptId="attempt") == []
