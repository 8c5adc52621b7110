import java.net.URI;
import java.util.List;
import software.amazon.awssdk.core.interceptor.Context;
import software.amazon.awssdk.core.interceptor.ExecutionAttributes;
import software.amazon.awssdk.core.interceptor.ExecutionInterceptor;
import software.amazon.awssdk.services.sqs.SqsClient;
import software.amazon.awssdk.services.sqs.model.Message;

/**
 * Polls the queue at the given URL, with the SDK's own retries, until a message comes. Prints the status of each
 * answer, and then the message's body.
 */
public final class SqsPoller implements ExecutionInterceptor {
    @Override
    public void afterTransmission(Context.AfterTransmission context, ExecutionAttributes attributes) {
        System.out.println(context.httpResponse().statusCode());
    }

    public static void main(String[] args) {
        URI endpoint = URI.create(args[0]).resolve("/");
        if (!endpoint.getHost().equals("127.0.0.1")) {
            throw new IllegalArgumentException("the queue must be on loopback");
        }
        try (SqsClient sqs = SqsClient.builder().endpointOverride(endpoint)
                .overrideConfiguration(c -> c.addExecutionInterceptor(new SqsPoller())).build()) {
            List<Message> messages = List.of();
            while (messages.isEmpty()) {
                messages = sqs.receiveMessage(r -> r.queueUrl(args[0]).waitTimeSeconds(1)).messages();
            }
            System.out.println(messages.get(0).body());
        }
    }
}
