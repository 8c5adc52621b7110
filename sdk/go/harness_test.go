package fabriq_test

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"fabriq.example/sdk/go"
)

const waitMax = 10 * time.Second

var (
	ctx      = context.Background()
	nodeURL  = sync.OnceValues(startNode)
	stopNode = func() {}
	// receiver is the only host that the node's webhooks may call.
	receiver = httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		webhookCalls <- r.Header
	}))
	webhookCalls = make(chan http.Header, 100)
)

func TestMain(m *testing.M) {
	defer receiver.Close()
	defer func() { stopNode() }()
	m.Run()
}

func startNode() (string, error) {
	directory, err := os.MkdirTemp("", "fabriq-go-")
	if err != nil {
		return "", err
	}
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	port := strconv.Itoa(free.Addr().(*net.TCPAddr).Port)
	free.Close()
	program := cmp.Or(os.Getenv("FABRIQ_BIN"), "fabriq")
	node := exec.Command(program, "dev", "--nodes", "1", "--data-dir", directory, "--port", port,
		"--webhook-to", receiver.Listener.Addr().String())
	if err := node.Start(); err != nil {
		os.Remove(directory)
		return "", fmt.Errorf("set FABRIQ_BIN to the fabriq program: %w", err)
	}
	stopNode = func() {
		node.Process.Signal(syscall.SIGTERM)
		node.Wait()
		os.RemoveAll(directory)
	}
	var dev struct{ URL string }
	if !comesTrue(func() bool {
		contents, _ := os.ReadFile(filepath.Join(directory, "dev.json"))
		return json.Unmarshal(contents, &dev) == nil
	}) {
		return "", errors.New("the node did not start")
	}
	return dev.URL, nil
}

func connect(t *testing.T, url string, options ...fabriq.Option) *fabriq.Client {
	t.Helper()
	client, err := fabriq.Connect(ctx, url, options...)
	ok(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

// withQueue gives a client of the real node, and a new queue there.
func withQueue(t *testing.T, options ...fabriq.Option) (*fabriq.Client, string) {
	t.Helper()
	t.Parallel()
	url, err := nodeURL()
	ok(t, err)
	client := connect(t, url, options...)
	queue := "q" + rand.Text()
	ok(t, client.CreateQueue(ctx, queue))
	return client, queue
}

// A fakeNode passes each request to the test, which answers it.
type fakeNode struct {
	*httptest.Server
	url   string
	calls chan call
}

type call struct {
	Messages []struct{ Body string }
	Pop      string

	path, key string
	answer    chan string
}

// Answers that are not a body with status 200.
const (
	hangUp = "hang up"
	busy   = `{"error":{"code":"unavailable","message":"busy","outcome_unknown":false}}`
)

func newFakeNode(t *testing.T) *fakeNode {
	public, private, _ := ed25519.GenerateKey(nil)
	certificate := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private))
	node := &fakeNode{calls: make(chan call, 100)}
	node.Server = httptest.NewUnstartedServer(node)
	node.Config.ErrorLog = log.New(io.Discard, "", 0)
	node.Config.BaseContext = func(net.Listener) context.Context { return t.Context() }
	node.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}}}
	node.StartTLS()
	t.Cleanup(node.Close)
	ca := sha256.Sum256(must(x509.MarshalPKIXPublicKey(public)))
	node.url = fmt.Sprintf("fabriq://K:hunter2@%s?ca=%x", node.Listener.Addr(), ca)
	return node
}

func withFakeNode(t *testing.T, timeout time.Duration) (*fabriq.Client, *fakeNode) {
	t.Parallel()
	node := newFakeNode(t)
	return connect(t, node.url, fabriq.WithTimeout(timeout)), node
}

func (n *fakeNode) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/v1/cluster" {
		io.WriteString(w, `{"nodes":[]}`)
		return
	}
	c := call{path: r.URL.Path, key: r.Header.Get("Idempotency-Key"), answer: make(chan string, 1)}
	json.Unmarshal(must(io.ReadAll(r.Body)), &c)
	n.calls <- c
	answer := hangUp
	select {
	case answer = <-c.answer:
	case <-r.Context().Done():
	}
	switch answer {
	case hangUp:
		panic(http.ErrAbortHandler)
	case busy:
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	io.WriteString(w, answer)
}

func (n *fakeNode) next(t *testing.T) call {
	t.Helper()
	return receive(t, n.calls)
}

func (n *fakeNode) answerAll(t *testing.T, answer string) {
	go func() {
		for {
			select {
			case c := <-n.calls:
				c.answer <- answer
			case <-t.Context().Done():
				return
			}
		}
	}()
}

func (c call) bodies() (bodies []string) {
	for _, message := range c.Messages {
		bodies = append(bodies, message.Body)
	}
	return bodies
}

// confirm gives each message its body as its id.
func (c call) confirm() {
	c.answer <- `{"results":[{"id":"` + strings.Join(c.bodies(), `"},{"id":"`) + `"}]}`
}

func receive[T any](t *testing.T, values <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-values:
	case <-time.After(waitMax):
		t.Fatal("nothing came")
	}
	return value
}

func inBackground(run func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- run() }()
	return result
}

func comesTrue(condition func() bool) bool {
	for deadline := time.Now().Add(waitMax); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if condition() {
			return true
		}
	}
	return false
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errorOf[T any](_ T, err error) error { return err }

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %.300s, want %.300s", fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
	}
}

func hasLabel(t *testing.T, err error, kind fabriq.Kind, label string) {
	t.Helper()
	var failure *fabriq.Error
	if !errors.As(err, &failure) || !errors.Is(err, kind) || !strings.HasPrefix(err.Error(), label+": ") {
		t.Fatalf("got %#v, want %s with the label %q", err, kind, label)
	}
	equal(t, errors.Is(err, fabriq.ErrOutcomeUnknown), label != "failed")
}

func failed(t *testing.T, err error, kind fabriq.Kind) {
	t.Helper()
	hasLabel(t, err, kind, "failed")
}

func unknown(t *testing.T, err error) {
	t.Helper()
	hasLabel(t, err, fabriq.ErrUnavailable, "outcome unknown")
}
