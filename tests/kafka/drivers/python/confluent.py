"""Carries out orders with confluent-kafka. The contract is in tests/kafka/clients.py."""

import uuid
from contextlib import closing

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)
from orders import SASL_AUTHENTICATION_FAILED, Refusal, serve

# What librdkafka calls some of Kafka's errors.
CODES = {KafkaError._AUTHENTICATION: SASL_AUTHENTICATION_FAILED, KafkaError._AUTO_OFFSET_RESET: 1}
FORBIDDEN = KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED


def check(error):
    if error:
        raise KafkaException(error)


def text(data):
    return None if data is None else data.decode()


def entry(message):
    return {
        "key": text(message.key()),
        "value": text(message.value()),
        "headers": [[name, text(value)] for name, value in message.headers() or []],
        "time": message.timestamp()[1],
        "partition": message.partition(),
        "offset": message.offset(),
    }


def produce(order):
    errors, places = [], {}
    producer = Producer(order.producer(), error_cb=errors.append)
    if order.transactional_id:
        producer.init_transactions(60)
        return []
    for number, record in enumerate(order.records):
        producer.produce(
            order.topic,
            record["value"],
            record["key"],
            partition=record.get("partition", -1),
            timestamp=record.get("time", 0),
            headers=list(map(tuple, record["headers"])),
            on_delivery=lambda _, message, number=number: places.update({number: message}),
        )
    while producer.flush(0.05) and not order.stopped.is_set():
        check(next((error for error in errors if error.fatal() or error.code() in CODES), None))
    for message in places.values():
        check(message.error())
    return [[message.partition(), message.offset()] for _, message in sorted(places.items())]


def stream(order):
    producer, errors, sent = Producer(order.producer()), [], 0

    def confirm(error, message):
        if error:
            errors.append(error)
        else:
            order.tell("confirmed", [message.partition(), message.offset(), text(message.value())])

    for records in order.rounds():
        for key, value in records:
            producer.produce(order.topic, value, key, on_delivery=confirm)
        sent += len(records)
        producer.poll(0)
    producer.flush()
    check(next(iter(errors), None))
    return sent


def read(order):
    entries = []
    with closing(Consumer(order.consumer() | {"group.id": uuid.uuid4().hex, "enable.auto.commit": False})) as consumer:
        consumer.assign([TopicPartition(order.topic, order.partition, order.offset)])
        while len(entries) < order.count and not order.stopped.is_set():
            if (message := consumer.poll(0.1)) is not None:
                check(message.error())
                entries.append(entry(message))
    return entries


def member(order):
    def report(kind):
        return lambda _, partitions: order.tell(kind, [each.partition for each in partitions])

    with closing(Consumer(order.member() | {"group.id": order.group})) as consumer:
        consumer.subscribe([order.topic], on_assign=report("assigned"), on_revoke=report("revoked"))
        while not order.stopped.is_set():
            if (message := consumer.poll(0.1)) is None:
                continue
            if error := message.error():
                check(error if error.fatal() or error.code() in FORBIDDEN else None)
                order.tell("warning", error.str())
            else:
                order.tell("record", entry(message))


def only(futures):
    [future] = futures.values()
    return future.result()


def administer(order):
    admin = AdminClient(order.connection())
    match order.action:
        case "list_topics":
            return list(admin.list_topics(timeout=30).topics)
        case "create_topic":
            only(admin.create_topics([NewTopic(order.topic, order.partitions, order.copies, config=order.configs)]))
        case "describe_topic":
            topic = admin.list_topics(order.topic, timeout=30).topics[order.topic]
            check(topic.error)
            return [len(partition.replicas) for partition in topic.partitions.values()]
        case "describe_configs":
            configs = only(admin.describe_configs([ConfigResource("topic", order.topic)]))
            return {name: config.value for name, config in configs.items()}
        case "alter_configs":
            changes = [
                ConfigEntry(*each, incremental_operation=AlterConfigOpType.SET) for each in order.configs.items()
            ]
            only(admin.incremental_alter_configs([ConfigResource("topic", order.topic, incremental_configs=changes)]))
        case "add_partitions":
            only(admin.create_partitions([NewPartitions(order.topic, order.partitions)]))
        case "delete_records":
            only(admin.delete_records([TopicPartition(order.topic, order.partition, order.offset)]))
        case "delete_topic":
            only(admin.delete_topics([order.topic]))
        case "offset_at":
            point = {-2: OffsetSpec.earliest(), -1: OffsetSpec.latest()}.get(order.time)
            asked = {TopicPartition(order.topic, order.partition): point or OffsetSpec.for_timestamp(order.time)}
            return only(admin.list_offsets(asked)).offset
        case "list_groups":
            listed = admin.list_consumer_groups().result()
            check(next(iter(listed.errors), None))
            return [group.group_id for group in listed.valid]
        case "describe_group":
            group = only(admin.describe_consumer_groups([order.group]))
            members = [[each.partition for each in member.assignment.topic_partitions] for member in group.members]
            return {"state": group.state.name.title(), "members": members}
        case "group_offsets":
            group = only(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(order.group)]))
            return [[each.partition, each.offset] for each in group.topic_partitions]
        case "delete_group":
            only(admin.delete_consumer_groups([order.group]))
        case _:
            raise ValueError(order.action)


def act(order):
    try:
        actions = {"produce": produce, "stream": stream, "read": read, "member": member}
        return actions.get(order.action, administer)(order)
    except KafkaException as failure:
        [error] = failure.args
        raise Refusal(CODES.get(error.code(), error.code()), error.str()) from failure


serve(act)
