import fabriq.geospatial.Feature;
import fabriq.geospatial.FeatureState;
import fabriq.geospatial.Geospatial;
import fabriq.geospatial.Point;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.URI;
import org.apache.thrift.TException;
import org.apache.thrift.protocol.TBinaryProtocol;
import org.apache.thrift.transport.TSocket;

/** Creates, edits and reverts a feature over Thrift, and prints the table's changes from the WebSocket. */
public final class Client {
    private Client() { }

    public static void main(String[] args) throws IOException, TException {
        String key = System.getenv("GEO_KEY");
        if (args.length != 3 || key == null) {
            System.err.println("usage: GEO_KEY=KEY:SECRET Client BRIDGE_URL TABLE THRIFT_URL");
            System.exit(1);
        }
        Feed.follow(URI.create(args[0]), args[1], key);
        System.out.println("ready: Enter creates, edits and reverts a feature, and Ctrl-D ends");
        var input = new BufferedReader(new InputStreamReader(System.in));
        while (input.readLine() != null) {
            createEditRevert(URI.create(args[2]));
        }
    }

    /** Connects each time, because the bridge closes a connection that stays idle. */
    private static void createEditRevert(URI thrift) throws TException {
        try (var socket = new TSocket(thrift.getHost(), thrift.getPort())) {
            socket.open();
            var features = new Geospatial.Client(new TBinaryProtocol(socket));
            Feature created = features.createFeature(new Point(106.85, -6.21), payload("new"));
            System.out.println("created " + created.id);
            Feature edited = created.deepCopy()
                .setPoint(new Point(106.86, -6.22))
                .setPayload(payload("moved"))
                .setState(FeatureState.DIRTY);
            // Sending the earlier feature, whose state is CLEAN, is the revert.
            if (!features.updateFeature(edited) || !features.updateFeature(created)) {
                System.err.println(created.id + " has been deleted meanwhile");
            }
        }
    }

    private static String payload(String note) {
        return "{\"by\":\"java\",\"note\":\"" + note + "\"}";
    }
}
