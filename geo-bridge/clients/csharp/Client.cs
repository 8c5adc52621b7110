// Creates, edits and reverts a feature over HTTP, and prints the table's changes from the WebSocket.
using System.Diagnostics.CodeAnalysis;
using System.Net;
using System.Net.Http.Json;
using System.Net.WebSockets;
using System.Text.Json;
using System.Text.Json.Nodes;

var key = Environment.GetEnvironmentVariable("GEO_KEY");
if (args.Length != 2 || key is null)
{
    Fail("usage: GEO_KEY=KEY:SECRET Client BRIDGE_URL TABLE");
}
var tableUrl = new Uri(new Uri(args[0]), $"v1/tables/{args[1]}").AbsoluteUri;
using var http = new HttpClient();
http.DefaultRequestHeaders.Authorization = new("Bearer", key);

await Call(HttpMethod.Put, "");
var ready = new TaskCompletionSource(TaskCreationOptions.RunContinuationsAsynchronously);
_ = Follow().ContinueWith(ended => Fail(ended.Exception?.GetBaseException().Message ?? "the feed has ended"));
await ready.Task;
Console.WriteLine("ready: Enter creates, edits and reverts a feature, and Ctrl-D ends");
while (Console.ReadLine() is not null)
{
    await CreateEditRevert();
}

async Task CreateEditRevert()
{
    var created = (await Call(HttpMethod.Post, "/features", Point(-122.33, 47.61, "new")))!["results"]![0]!;
    var id = (string)created["id"]!;
    Console.WriteLine($"created {id}");
    // Each step names the version that it builds on, and is a conflict if another writer got in between.
    var path = $"/features/{Uri.EscapeDataString(id)}";
    var moved = Point(-122.34, 47.62, "moved");
    var edited = await Call(HttpMethod.Post, $"{path}/edit?version={created["version"]}", moved);
    await Call(HttpMethod.Post, $"{path}/revert?version={edited!["version"]}");
}

static JsonContent Point(double longitude, double latitude, string note) => JsonContent.Create(new
{
    type = "Feature",
    geometry = new { type = "Point", coordinates = new[] { longitude, latitude } },
    properties = new { by = "csharp", note },
});

async Task<JsonNode?> Call(HttpMethod method, string path, HttpContent? body = null)
{
    using var request = new HttpRequestMessage(method, tableUrl + path) { Content = body };
    using var response = await http.SendAsync(request);
    var text = await response.Content.ReadAsStringAsync();
    if (!response.IsSuccessStatusCode)
    {
        Fail(text);
    }
    return response.StatusCode == HttpStatusCode.NoContent ? null : JsonNode.Parse(text);
}

// Once this has set `ready`, every later write is printed.
async Task Follow()
{
    using var socket = new ClientWebSocket();
    await socket.ConnectAsync(new Uri($"ws{tableUrl["http".Length..]}/feed"), default);
    var hello = JsonSerializer.SerializeToUtf8Bytes(new { auth = key, bbox = new[] { -180, -90, 180, 90 } });
    await socket.SendAsync(hello, WebSocketMessageType.Text, endOfMessage: true, default);
    while (socket.State == WebSocketState.Open)
    {
        using var stream = WebSocketStream.CreateReadableMessageStream(socket);
        using var reader = new StreamReader(stream);
        if (await reader.ReadToEndAsync() is { Length: > 0 } text)
        {
            Hear(JsonNode.Parse(text)!);
        }
    }
}

void Hear(JsonNode message)
{
    switch ((string?)message["type"])
    {
        case "error":
            Fail(message.ToJsonString());
            break;
        case "ready":
            ready.SetResult();
            break;
        case "changes":
            foreach (var change in message["changes"]!.AsArray())
            {
                Console.WriteLine($"change {change!["id"]} {Describe(change["feature"])}");
            }
            break;
    }
}

static string Describe(JsonNode? feature) => feature is null ? "gone" : string.Join(
    ' ', feature["state"], feature["geometry"]!["coordinates"]!.ToJsonString(), feature["properties"]!.ToJsonString());

[DoesNotReturn]
static void Fail(string reason)
{
    Console.Error.WriteLine(reason);
    Environment.Exit(1);
}
