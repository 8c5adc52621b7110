import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.math.BigInteger;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.UUID;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import software.amazon.awssdk.awscore.retry.AwsRetryStrategy;
import software.amazon.awssdk.core.SdkBytes;
import software.amazon.awssdk.core.exception.SdkClientException;
import software.amazon.awssdk.services.sqs.SqsClient;
import software.amazon.awssdk.services.sqs.model.DeleteMessageBatchRequestEntry;
import software.amazon.awssdk.services.sqs.model.Message;
import software.amazon.awssdk.services.sqs.model.MessageAttributeValue;
import software.amazon.awssdk.services.sqs.model.MessageSystemAttributeName;
import software.amazon.awssdk.services.sqs.model.MessageSystemAttributeNameForSends;
import software.amazon.awssdk.services.sqs.model.MessageSystemAttributeValue;
import software.amazon.awssdk.services.sqs.model.QueueAttributeName;
import software.amazon.awssdk.services.sqs.model.QueueDoesNotExistException;
import software.amazon.awssdk.services.sqs.model.QueueNameExistsException;
import software.amazon.awssdk.services.sqs.model.ReceiptHandleIsInvalidException;
import software.amazon.awssdk.services.sqs.model.SendMessageBatchRequestEntry;
import software.amazon.awssdk.services.sqs.model.SendMessageResponse;
import software.amazon.awssdk.services.sqs.model.SqsException;

/**
 * Drives a cluster with the AWS SDK for Java, which checks the digests of every body and of its attributes.
 * SQS_ENDPOINTS holds the base URLs of three nodes, separated by commas. An instance is one check's queue.
 */
public final class SqsCheck {
    private static final String TEXT = "Grüße, 世界 🦀\r\n\t<a href=\"x\">&amp;</a> ]]> \\n + %20\r";
    private static final String TRACE = "Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=1";
    /** The capital B sorts first only if the digest sorts names case-sensitively. */
    private static final Map<String, MessageAttributeValue> ATTRIBUTES = Map.of(
            "app.text", attribute("String", TEXT),
            "app.count", attribute("Number.int", "42"),
            "Blob", MessageAttributeValue.builder().dataType("Binary.raw")
                    .binaryValue(SdkBytes.fromByteArray(new byte[] {0, 13, -128, -1})).build());

    private record Check(String name, boolean fifo, Consumer<SqsCheck> body) { }

    private static final List<Check> CHECKS = List.of(
            new Check("a message is sent, received and deleted on three different nodes", false, SqsCheck::roundTrip),
            new Check("a batch keeps its bodies and attributes", false, SqsCheck::batch),
            new Check("a number loses its trailing zeros and keeps its label", false, SqsCheck::number),
            new Check("a trace header comes back as a system attribute", false, SqsCheck::traceHeader),
            new Check("a filter selects attributes, and the digest covers only those", false, SqsCheck::filters),
            new Check("a FIFO group keeps its order and drops a duplicate", true, SqsCheck::fifo),
            new Check("a visibility of zero brings a message back", false, SqsCheck::visibility),
            new Check("a body may be 1 MiB, counted in bytes", false, SqsCheck::largestBody),
            new Check("errors have their types, legacy codes and statuses", false, SqsCheck::errors));

    private final SqsClient sender;
    private final SqsClient receiver;
    private final SqsClient deleter;
    private final String name;
    private final String url;

    private SqsCheck(List<SqsClient> nodes, boolean fifo) {
        sender = nodes.get(0);
        receiver = nodes.get(1);
        deleter = nodes.get(2);
        name = "java-" + UUID.randomUUID() + (fifo ? ".fifo" : "");
        url = sender.createQueue(r -> r.queueName(name)
                .attributes(fifo ? Map.of(QueueAttributeName.FIFO_QUEUE, "true") : Map.of())).queueUrl();
    }

    public static void main(String[] args) {
        String[] endpoints = System.getenv().getOrDefault("SQS_ENDPOINTS", "").split(",");
        require(endpoints.length == 3, "set SQS_ENDPOINTS to the base URLs of three nodes, separated by commas");
        var nodes = Arrays.stream(endpoints).map(SqsCheck::connect).toList();

        var outcomes = new ArrayList<Boolean>();
        outcomes.add(passes("the SDK refuses wrong digests", SqsCheck::wrongDigests));
        for (Check check : CHECKS) {
            outcomes.add(passes(check.name(), () -> {
                var queue = new SqsCheck(nodes, check.fifo());
                check.body().accept(queue);
                queue.deleter.deleteQueue(r -> r.queueUrl(queue.url));
            }));
        }
        long failed = outcomes.stream().filter(passed -> !passed).count();
        System.out.printf("%d passed, %d failed%n", outcomes.size() - failed, failed);
        System.exit(failed == 0 ? 0 : 1);
    }

    private void roundTrip() {
        var sent = send(TEXT, ATTRIBUTES);
        Message message = receive(1, "All").get(0);
        equal(sent.messageId(), message.messageId());
        equal(TEXT, message.body());
        equal(ATTRIBUTES, message.messageAttributes());
        deleter.deleteMessage(r -> r.queueUrl(url).receiptHandle(message.receiptHandle()));
        requireEmpty();
    }

    private void batch() {
        var entries = IntStream.range(0, 10).mapToObj(i -> SendMessageBatchRequestEntry.builder()
                .id("m" + i).messageBody(i + TEXT).messageAttributes(ATTRIBUTES).build()).toList();
        var sent = sender.sendMessageBatch(r -> r.queueUrl(url).entries(entries));
        equal(10, sent.successful().size());
        require(!sent.hasFailed(), "a clean batch must have no Failed");
        var messages = receive(10, "All");
        equal(entries.stream().map(SendMessageBatchRequestEntry::messageBody).toList(),
                messages.stream().map(Message::body).sorted().toList());
        messages.forEach(message -> equal(ATTRIBUTES, message.messageAttributes()));
        deleteAll(messages);
        requireEmpty();
    }

    /** The digest covers the zeros on send, and does not on receive. */
    private void number() {
        String type = "Number.java.math.BigDecimal";
        send("m", Map.of("price", attribute(type, "10.500")));
        equal(Map.of("price", attribute(type, "10.5")), receive(1, "All").get(0).messageAttributes());
    }

    private void traceHeader() {
        var trace = MessageSystemAttributeValue.builder().dataType("String").stringValue(TRACE).build();
        var sent = sender.sendMessage(r -> r.queueUrl(url).messageBody("m")
                .messageSystemAttributes(Map.of(MessageSystemAttributeNameForSends.AWS_TRACE_HEADER, trace)));
        equal(null, sent.md5OfMessageAttributes());
        equal(TRACE, receive(1).get(0).attributes().get(MessageSystemAttributeName.AWS_TRACE_HEADER));
        // The SDK leaves this digest unchecked, so compare it with a checked one of the same name and value.
        var checked = send("m", Map.of("AWSTraceHeader", attribute("String", TRACE)));
        equal(checked.md5OfMessageAttributes(), sent.md5OfMessageSystemAttributes());
    }

    private void filters() {
        requireSelected(Set.of());
        requireSelected(Set.of(), "absent");
        requireSelected(Set.of("Blob"), "Blob");
        requireSelected(Set.of("app.count", "app.text"), "app.*");
        requireSelected(ATTRIBUTES.keySet(), ".*");
    }

    private void fifo() {
        var first = sendInGroup(sender, "one", "1");
        var second = sendInGroup(receiver, "two", "2");
        var duplicate = sendInGroup(deleter, "one, reworded", "1");
        sendInGroup(deleter, "three", "3");
        require(new BigInteger(first.sequenceNumber()).compareTo(new BigInteger(second.sequenceNumber())) < 0,
                "sequence numbers must rise");

        var head = receive(1);
        equal("one", head.get(0).body());
        requireNothingVisible();
        deleteAll(head);
        var tail = receive(2);
        equal(List.of("two", "three"), tail.stream().map(Message::body).toList());
        deleteAll(tail);
        requireEmpty();
        equal(first.messageId(), duplicate.messageId());
        equal(first.sequenceNumber(), duplicate.sequenceNumber());
    }

    private void visibility() {
        send("m", Map.of());
        String handle = receive(1).get(0).receiptHandle();
        requireNothingVisible();
        deleter.changeMessageVisibility(r -> r.queueUrl(url).receiptHandle(handle).visibilityTimeout(0));
        Message again = receive(1).get(0);
        equal("2", again.attributes().get(MessageSystemAttributeName.APPROXIMATE_RECEIVE_COUNT));
        require(!again.receiptHandle().equals(handle), "each delivery must have a new handle");
    }

    private void largestBody() {
        String body = "é".repeat(512 * 1024);
        send(body, Map.of());
        require(body.equals(receive(1).get(0).body()), "the body changed");
        requireError(SqsException.class, "InvalidParameterValue", 400, () -> send(body + "x", Map.of()));
    }

    private void errors() {
        requireError(QueueDoesNotExistException.class, "AWS.SimpleQueueService.NonExistentQueue", 400,
                () -> receiver.getQueueUrl(r -> r.queueName(name + "-absent")));
        var different = Map.of(QueueAttributeName.VISIBILITY_TIMEOUT, "7");
        requireError(QueueNameExistsException.class, "QueueAlreadyExists", 400,
                () -> receiver.createQueue(r -> r.queueName(name).attributes(different)));
        requireError(ReceiptHandleIsInvalidException.class, "ReceiptHandleIsInvalid", 404,
                () -> deleter.deleteMessage(r -> r.queueUrl(url).receiptHandle("garbage")));
    }

    /** Shows that the other checks do check digests. The mock's only correct one is that of the body "m". */
    private static void wrongDigests() {
        HttpServer mock = serve("""
                {"MD5OfMessageBody": "6f8f57715090da2632453988d9a1501b", "MD5OfMessageAttributes": "wrong"}""");
        String endpoint = "http://127.0.0.1:" + mock.getAddress().getPort();
        String queue = endpoint + "/000000000000/q";
        try (SqsClient client = connect(endpoint)) {
            client.sendMessage(r -> r.queueUrl(queue).messageBody("m"));
            List<Runnable> calls = List.of(
                    () -> client.sendMessage(r -> r.queueUrl(queue).messageBody("other")),
                    () -> client.sendMessage(r -> r.queueUrl(queue).messageBody("m").messageAttributes(ATTRIBUTES)));
            for (Runnable call : calls) {
                String complaint = thrown(SdkClientException.class, call).getMessage();
                require(complaint.contains("MD5"), complaint);
            }
        } finally {
            mock.stop(0);
        }
    }

    private SendMessageResponse send(String body, Map<String, MessageAttributeValue> attributes) {
        return sender.sendMessage(r -> r.queueUrl(url).messageBody(body).messageAttributes(attributes));
    }

    private SendMessageResponse sendInGroup(SqsClient node, String body, String deduplicationId) {
        return node.sendMessage(r -> r.queueUrl(url).messageBody(body).messageGroupId("g")
                .messageDeduplicationId(deduplicationId).messageAttributes(Map.of("copy", attribute("String", body))));
    }

    /** Long-polls until {@code count} messages have come, and fails on an empty poll. */
    private List<Message> receive(int count, String... filter) {
        var messages = new ArrayList<Message>();
        while (messages.size() < count) {
            var reply = receiver.receiveMessage(r -> r.queueUrl(url).maxNumberOfMessages(count - messages.size())
                    .waitTimeSeconds(10).visibilityTimeout(600).messageAttributeNames(filter)
                    .messageSystemAttributeNames(MessageSystemAttributeName.ALL));
            require(!reply.messages().isEmpty(), "only " + messages.size() + " of " + count + " messages came");
            messages.addAll(reply.messages());
        }
        return messages;
    }

    private void deleteAll(List<Message> messages) {
        var entries = messages.stream().map(message -> DeleteMessageBatchRequestEntry.builder()
                .id(message.messageId()).receiptHandle(message.receiptHandle()).build()).toList();
        equal(entries.size(), deleter.deleteMessageBatch(r -> r.queueUrl(url).entries(entries)).successful().size());
    }

    private void requireSelected(Set<String> expected, String... filter) {
        send("m", ATTRIBUTES);
        Message message = receive(1, filter).get(0);
        equal(expected, message.messageAttributes().keySet());
        equal(expected.isEmpty(), message.md5OfMessageAttributes() == null);
    }

    private void requireNothingVisible() {
        var reply = receiver.receiveMessage(r -> r.queueUrl(url).waitTimeSeconds(0));
        require(!reply.hasMessages(), "expected no Messages, got " + reply);
    }

    private void requireEmpty() {
        var zeros = Map.of(QueueAttributeName.APPROXIMATE_NUMBER_OF_MESSAGES, "0",
                QueueAttributeName.APPROXIMATE_NUMBER_OF_MESSAGES_NOT_VISIBLE, "0");
        equal(zeros, deleter.getQueueAttributes(r -> r.queueUrl(url).attributeNames(zeros.keySet())).attributes());
    }

    /** Retries are off, as they would hide a failed call. */
    private static SqsClient connect(String endpoint) {
        require(endpoint.matches("https?://(127(\\.\\d+){3}|localhost|\\[::1]):\\d+/?"),
                "endpoints must be on loopback");
        return SqsClient.builder().endpointOverride(URI.create(endpoint)).checksumValidationEnabled(true)
                .overrideConfiguration(c -> c.retryStrategy(AwsRetryStrategy.doNotRetry())
                        .apiCallTimeout(Duration.ofSeconds(30)))
                .build();
    }

    /** Answers every request with {@code json}, on a free loopback port. */
    private static HttpServer serve(String json) {
        byte[] reply = json.getBytes(StandardCharsets.UTF_8);
        try {
            HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
            server.createContext("/", exchange -> {
                try (exchange) {
                    exchange.getRequestBody().readAllBytes();
                    exchange.sendResponseHeaders(200, reply.length);
                    exchange.getResponseBody().write(reply);
                }
            });
            server.start();
            return server;
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static MessageAttributeValue attribute(String type, String value) {
        return MessageAttributeValue.builder().dataType(type).stringValue(value).build();
    }

    private static boolean passes(String name, Runnable check) {
        try {
            check.run();
            System.out.println("ok: " + name);
            return true;
        } catch (AssertionError | RuntimeException error) {
            System.out.println("FAILED: " + name);
            error.printStackTrace(System.out);
            return false;
        }
    }

    private static void requireError(Class<? extends SqsException> type, String code, int status, Runnable call) {
        SqsException error = thrown(type, call);
        equal(code, error.awsErrorDetails().errorCode());
        equal(status, error.statusCode());
    }

    private static <T extends RuntimeException> T thrown(Class<T> type, Runnable call) {
        try {
            call.run();
        } catch (RuntimeException error) {
            if (type.isInstance(error)) {
                return type.cast(error);
            }
            throw error;
        }
        throw new AssertionError("expected " + type.getSimpleName() + ", but the call succeeded");
    }

    private static void equal(Object expected, Object actual) {
        require(Objects.equals(expected, actual), "expected " + expected + ", got " + actual);
    }

    private static void require(boolean condition, String complaint) {
        if (!condition) {
            throw new AssertionError(complaint);
        }
    }
}
