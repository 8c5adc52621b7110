import com.google.gson.Gson;
import com.google.gson.JsonElement;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.WebSocket;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;

/** Prints a table's changes as they come, and ends the program when the feed fails. */
final class Feed implements WebSocket.Listener {
    private record Message(String type, List<Change> changes, JsonElement error) { }
    private record Change(String id, GeoJson feature) { }
    private record GeoJson(String state, Geometry geometry, JsonElement properties) { }
    private record Geometry(JsonElement coordinates) { }

    private static final Gson JSON = new Gson();

    private final CompletableFuture<Void> ready = new CompletableFuture<>();
    private final StringBuilder text = new StringBuilder();

    /** Once this returns, every later write is printed. */
    static void follow(URI bridge, String table, String key) {
        var url = URI.create(bridge.resolve("/v1/tables/" + table + "/feed").toString().replaceFirst("^http", "ws"));
        var feed = new Feed();
        WebSocket socket = HttpClient.newHttpClient().newWebSocketBuilder().buildAsync(url, feed).join();
        socket.sendText(JSON.toJson(Map.of("auth", key, "bbox", List.of(-180, -90, 180, 90))), true).join();
        feed.ready.join();
    }

    @Override
    public CompletionStage<?> onText(WebSocket socket, CharSequence part, boolean isLast) {
        text.append(part);
        if (isLast) {
            hear(JSON.fromJson(text.toString(), Message.class));
            text.setLength(0);
        }
        socket.request(1);
        return null;
    }

    @Override
    public CompletionStage<?> onClose(WebSocket socket, int code, String reason) {
        fail("the feed has ended");
        return null;
    }

    @Override
    public void onError(WebSocket socket, Throwable error) {
        fail(error);
    }

    private void hear(Message message) {
        switch (message.type) {
            case "error" -> fail(message.error);
            case "ready" -> ready.complete(null);
            case "changes" -> message.changes.forEach(
                change -> System.out.println("change " + change.id + " " + describe(change.feature)));
            default -> { } // The snapshot of what was there before.
        }
    }

    private static String describe(GeoJson feature) {
        return feature == null ? "gone" : feature.state + " " + feature.geometry.coordinates + " " + feature.properties;
    }

    private static void fail(Object reason) {
        System.err.println(reason);
        System.exit(1);
    }
}
