package fabriq

import (
	"context"
	"maps"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

const (
	scopeName   = "fabriq"
	traceparent = "traceparent"
	tracestate  = "tracestate"
)

// traceHeaders is a W3C trace context as a message carries it.
type traceHeaders struct{ parent, state string }

func traceOfHeaders(headers Headers) traceHeaders {
	return traceHeaders{headers.Get(traceparent), headers.Get(tracestate)}
}

func traceOfContext(ctx context.Context) traceHeaders {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return traceHeaders{}
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return traceHeaders{carrier[traceparent], carrier[tracestate]}
}

func (t traceHeaders) into(ctx context.Context) context.Context {
	if t.parent == "" {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{traceparent: t.parent, tracestate: t.state})
}

// forOutputs gives the span in ctx if that continues the input's trace or the input has none, or else the input's.
func (t traceHeaders) forOutputs(ctx context.Context) traceHeaders {
	current := trace.SpanContextFromContext(ctx)
	if !current.IsValid() {
		return t
	}
	input := trace.SpanContextFromContext(t.into(context.Background()))
	if input.IsValid() && (input.TraceID() != current.TraceID() || input.SpanID() == current.SpanID()) {
		return t
	}
	return traceOfContext(ctx)
}

// addTo gives a copy of the headers with this context, unless they have their own or no room for it.
func (t traceHeaders) addTo(headers Headers) Headers {
	if t.parent == "" || len(headers[traceparent]) > 0 {
		return headers
	}
	traced := make(Headers, len(headers)+2)
	maps.Copy(traced, headers)
	traced[traceparent] = []string{t.parent}
	if t.state != "" {
		traced[tracestate] = []string{t.state}
	}
	if traced.check() != nil {
		return headers
	}
	return traced
}

// An operation makes spans by OpenTelemetry's conventions for messaging.
type operation struct {
	prefix  string
	options []trace.SpanStartOption
}

var (
	sending    = newOperation("send", trace.SpanKindProducer)
	processing = newOperation("process", trace.SpanKindConsumer)
)

func newOperation(name string, kind trace.SpanKind) operation {
	attributes := trace.WithAttributes(
		attribute.String("messaging.system", "fabriq"),
		attribute.String("messaging.operation.name", name),
		attribute.String("messaging.operation.type", name),
	)
	return operation{name + " ", []trace.SpanStartOption{trace.WithSpanKind(kind), attributes}}
}

func (o operation) start(ctx context.Context, tracer trace.Tracer, destination string) (context.Context, trace.Span) {
	ctx, span := tracer.Start(ctx, o.prefix+destination, o.options...)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("messaging.destination.name", destination))
	}
	return ctx, span
}

func endSpan(span trace.Span, messageID string, err *Error) {
	if span.IsRecording() {
		if messageID != "" {
			span.SetAttributes(attribute.String("messaging.message.id", messageID))
		}
		if err != nil {
			span.SetAttributes(attribute.String("error.type", string(err.Kind)))
			span.SetStatus(codes.Error, err.Error())
		}
	}
	span.End()
}
