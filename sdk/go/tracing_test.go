package fabriq_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"

	"fabriq.example/sdk/go"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

type provider struct {
	noop.TracerProvider
	ended chan *span
}

func (p provider) Tracer(string, ...trace.TracerOption) trace.Tracer { return tracer{ended: p.ended} }

type tracer struct {
	noop.Tracer
	ended chan *span
}

func (t tracer) Start(ctx context.Context, name string, opts ...trace.SpanStartOption) (context.Context, trace.Span) {
	config := trace.NewSpanStartConfig(opts...)
	s := &span{name: name, kind: config.SpanKind(), parent: trace.SpanContextFromContext(ctx), ended: t.ended}
	s.attributes = map[attribute.Key]string{}
	s.SetAttributes(config.Attributes()...)
	rand.Read(s.id[:])
	return trace.ContextWithSpan(ctx, s), s
}

type span struct {
	noop.Span
	name       string
	kind       trace.SpanKind
	id         trace.SpanID
	parent     trace.SpanContext
	attributes map[attribute.Key]string
	status     codes.Code
	ended      chan *span
}

func (s *span) IsRecording() bool                   { return true }
func (s *span) SpanContext() trace.SpanContext      { return s.parent.WithSpanID(s.id) }
func (s *span) SetStatus(code codes.Code, _ string) { s.status = code }
func (s *span) End(...trace.SpanEndOption)          { s.ended <- s }

func (s *span) SetAttributes(attributes ...attribute.KeyValue) {
	for _, pair := range attributes {
		s.attributes[pair.Key] = pair.Value.AsString()
	}
}

var root = trace.NewSpanContext(trace.SpanContextConfig{
	TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}, TraceFlags: trace.FlagsSampled,
	TraceState: must(trace.ParseTraceState("a=b")),
})

func headersOf(id trace.SpanID) fabriq.Headers {
	return fabriq.Headers{"traceparent": {fmt.Sprintf("00-%s-%s-01", root.TraceID(), id)}, "tracestate": {"a=b"}}
}

// relay pushes a message under root, lets a worker pass it on, and gives what comes out.
func relay(t *testing.T, client *fabriq.Client, queue string, output fabriq.Message) *fabriq.Delivery {
	ok(t, client.CreateQueue(ctx, queue+"-out"))
	must(client.Push(trace.ContextWithSpanContext(ctx, root), queue, fabriq.Text("a")))
	running, stop := context.WithCancel(ctx)
	defer stop()
	must(client.Work(running, queue, func(context.Context, *fabriq.Task) ([]fabriq.Output, error) {
		stop()
		return []fabriq.Output{{To: queue + "-out", Message: output}}, nil
	}))
	return must(client.Pop(ctx, queue+"-out", waitMax))
}

func TestSpansFormAChainFromPushToOutput(t *testing.T) {
	ended := make(chan *span, 3)
	client, queue := withQueue(t, fabriq.WithTracerProvider(provider{ended: ended}))
	output := relay(t, client, queue, fabriq.Text("b"))
	send, process := receive(t, ended), receive(t, ended)
	equal(t, []any{send.name, send.kind}, []any{"send " + queue, trace.SpanKindProducer})
	equal(t, send.parent.SpanID(), root.SpanID())
	equal(t, []any{process.name, process.kind}, []any{"process " + queue, trace.SpanKindConsumer})
	equal(t, process.parent.SpanID(), send.id)
	equal(t, output.Headers, headersOf(process.id))
	equal(t, process.attributes, map[attribute.Key]string{
		"messaging.system": "fabriq", "messaging.operation.name": "process", "messaging.operation.type": "process",
		"messaging.destination.name": queue, "messaging.message.id": send.attributes["messaging.message.id"],
	})

	client.Push(ctx, "missing", fabriq.Text("a"))
	refused := receive(t, ended)
	equal(t, []any{refused.status, refused.attributes["error.type"]}, []any{codes.Error, "not_found"})
}

func TestWithNoTracerOutputsInheritTheHeadersUnlessTheyHaveTheirOwn(t *testing.T) {
	client, queue := withQueue(t)
	empty := fabriq.Headers{}
	output := relay(t, client, queue, fabriq.Message{Headers: empty})
	equal(t, output.Headers, headersOf(root.SpanID()))
	equal(t, len(empty), 0)
	equal(t, trace.SpanContextFromContext(output.Context(ctx)).SpanID(), root.SpanID())

	own := fabriq.Headers{"traceparent": headersOf(trace.SpanID{9})["traceparent"]}
	equal(t, relay(t, client, queue, fabriq.Message{Headers: own}).Headers, own)
}
