import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.common.errors.ApiException;
import org.apache.kafka.common.protocol.Errors;

/** Carries out orders with Kafka's Java client. The contract is in tests/kafka/clients.py. */
public final class Driver {
    private static final Gson JSON = new GsonBuilder().serializeNulls()
        .setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES).create();
    private static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    private static final Set<Integer> STOPPED = ConcurrentHashMap.newKeySet();

    private Driver() { }

    public static void main(String[] args) throws IOException {
        BufferedReader lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = lines.readLine(); line != null; line = lines.readLine()) {
            Order order = JSON.fromJson(line, Order.class);
            if (order.action.equals("stop")) {
                STOPPED.add(order.id);
            } else {
                new Thread(() -> carryOut(order)).start();
            }
        }
        System.exit(0);
    }

    static boolean goesOn(Order order) {
        return !STOPPED.contains(order.id);
    }

    static void tell(Order order, String kind, Object what) {
        OUT.println(JSON.toJson(new Object[] {order.id, kind, what}));
    }

    private static void carryOut(Order order) {
        try {
            tell(order, "result", switch (order.action) {
                case "produce" -> Records.produce(order);
                case "stream" -> Records.stream(order);
                case "read" -> Records.read(order);
                case "member" -> Records.member(order);
                default -> Administration.carryOut(order);
            });
        } catch (Exception failure) {
            Throwable cause = failure;
            while (!(cause instanceof ApiException) && cause.getCause() != null) {
                cause = cause.getCause();
            }
            tell(order, "error", Map.of("code", Errors.forException(cause).code(), "text", cause.toString()));
        }
    }
}
