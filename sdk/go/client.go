// Package fabriq is the client of fabriq, a replicated work queue.
//
// [Connect] gives a [Client], which pushes, pops, consumes and runs workers. It moves between nodes, retries without
// doubling, batches, and renews leases by itself. Every failure is an [*Error].
package fabriq

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"
)

// A Client talks to one cluster. It is safe for concurrent use, and a program needs only one.
type Client struct {
	transport *transport
	batcher   *batcher
	tracer    trace.Tracer

	// life ends when Close begins. The mutex puts that either before or after a new receiver.
	mu        sync.Mutex
	life      context.Context
	end       context.CancelCauseFunc
	receivers sync.WaitGroup
	close     func() error
}

type clientOptions struct {
	timeout time.Duration
	name    string
	tracing trace.TracerProvider
}

// An Option is a setting of [Connect].
type Option func(*clientOptions)

// WithTimeout sets how long each request is retried: 15 s by default, and at most 5 minutes.
func WithTimeout(timeout time.Duration) Option { return func(o *clientOptions) { o.timeout = timeout } }

// WithName sets what the cluster shows as the holder of a lease. The default is the program's name and process id.
func WithName(name string) Option { return func(o *clientOptions) { o.name = name } }

// WithTracerProvider makes spans with this provider, in place of OpenTelemetry's global one.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(o *clientOptions) { o.tracing = provider }
}

// Connect checks the URL and its access key with the cluster. The context covers only that.
//
// An empty URL stands for FABRIQ_URL, or else the file that FABRIQ_URL_FILE names, or else the URL of `fabriq dev`.
func Connect(ctx context.Context, url string, options ...Option) (*Client, error) {
	o := clientOptions{timeout: 15 * time.Second, name: programName(), tracing: otel.GetTracerProvider()}
	for _, option := range options {
		option(&o)
	}
	var missing *Error
	if url == "" {
		url, missing = findURL()
	}
	cluster, invalid := parseURL(url)
	if err := cmp.Or(missing, invalid, checkSpan("the time-out", o.timeout, time.Millisecond, timeoutMax)); err != nil {
		return nil, err
	}
	t := &transport{link: newLink(cluster, printable(o.name)), nodes: newNodes(cluster.addresses), timeout: o.timeout}
	if err := t.learnMembers(ctx); err != nil {
		t.link.http.CloseIdleConnections()
		return nil, err
	}
	c := &Client{transport: t, batcher: &batcher{transport: t, lanes: map[route]*lane{}}}
	c.tracer = o.tracing.Tracer(scopeName)
	c.life, c.end = context.WithCancelCause(context.Background())
	c.close = sync.OnceValue(c.shutDown)
	go t.followMembers(c.life)
	return c, nil
}

func programName() string {
	program, _ := os.Executable()
	return fmt.Sprintf("%s[%d]", filepath.Base(program), os.Getpid())
}

// printable makes a name fit for an HTTP header.
func printable(name string) string {
	return strings.Map(func(c rune) rune {
		if c < ' ' || c > '~' {
			return '?'
		}
		return c
	}, name)
}

// String gives the addresses in the client's URL, and not its secret.
func (c *Client) String() string { return "fabriq://" + strings.Join(c.transport.nodes.given, ",") }

// Close stops pops, consumers, readers and workers, gives back what they had buffered, and sends all pending pushes,
// writes and acks. It returns the first failure among those. An unsettled delivery returns when its lease ends.
func (c *Client) Close() error { return c.close() }

func (c *Client) shutDown() error {
	c.mu.Lock()
	c.end(ErrClosed)
	c.mu.Unlock()
	c.receivers.Wait()
	err := c.batcher.close()
	c.transport.link.http.CloseIdleConnections()
	return err.orNil()
}

// enter gives a context that also ends when Close begins. Close then waits until leave is called.
func (c *Client) enter(ctx context.Context) (_ context.Context, leave func(), _ *Error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return nil, nil, closed()
	}
	c.receivers.Add(1)
	ctx, cancel := context.WithCancelCause(ctx)
	detach := context.AfterFunc(c.life, func() { cancel(ErrClosed) })
	return ctx, func() {
		detach()
		cancel(nil)
		c.receivers.Done()
	}, nil
}

// Request calls any route of the HTTP API. The path is what follows /v1/; escape its parts with [net/url]. The value
// in is sent as JSON and the answer is read into out, unless they are nil.
//
// Only GET and PUT are sent again once they may have reached a node. For the others, the outcome is then unknown.
func (c *Client) Request(ctx context.Context, method, path string, in, out any) error {
	effect := unrepeatable
	switch method {
	case http.MethodGet:
		effect = reads
	case http.MethodPut:
		effect = repeatable
	case http.MethodPost, http.MethodPatch, http.MethodDelete:
	default:
		return failure(ErrInvalid, "%.20q is not a method of the API", method)
	}
	if strings.ContainsAny(path, " #") {
		return failure(ErrInvalid, "the path has a space or a # that is not escaped")
	}
	return c.call(ctx, effect, method, strings.TrimPrefix(path, "/"), in, out)
}

func (c *Client) call(ctx context.Context, effect effect, method, path string, in, out any) error {
	if c.batcher.hasClosed() {
		return closed()
	}
	return c.transport.call(ctx, effect, method, path, in, out).orNil()
}

// about makes a request about the queue, topic or table with this name. The path goes on with rest.
func (c *Client) about(ctx context.Context, method, collection, name, rest string, in, out any) error {
	if err := checkName(name); err != nil {
		return err
	}
	return c.Request(ctx, method, collection+"/"+name+rest, in, out)
}
