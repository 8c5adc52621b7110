package fabriq

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/segmentio/encoding/json"
)

const (
	connectTimeout = 20 * time.Second
	// idleTimeout is below the node's own, so that the node never closes a connection under a request.
	idleTimeout = 60 * time.Second
	idleMax     = 64
)

var (
	errForeign = errors.New("the node is of another cluster: its key does not match the URL's ca")
	errSilent  = errors.New("no answer in time")
)

// A link makes single HTTP exchanges with the nodes of one cluster.
type link struct {
	http *http.Transport
	// header is a function so that no verb of fmt can print the secret.
	header func() http.Header
}

type request struct {
	method string
	// path is what follows /v1/, already escaped.
	path           string
	body           []byte
	idempotencyKey string
}

type reply struct {
	status int
	body   []byte
}

func newLink(cluster clusterURL, name string) *link {
	pinned := &tls.Config{
		MinVersion: tls.VersionTLS13,
		ServerName: "k" + hex.EncodeToString(cluster.ca[:8]) + ".fabriq",
		// The pin takes the place of a chain. The handshake still proves that the node holds the pinned key.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if sha256.Sum256(state.PeerCertificates[0].RawSubjectPublicKeyInfo) != cluster.ca {
				return errForeign
			}
			return nil
		},
	}
	authorization := "Bearer " + cluster.credentials
	return &link{
		http: &http.Transport{
			DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
			TLSClientConfig:     pinned,
			TLSHandshakeTimeout: connectTimeout,
			IdleConnTimeout:     idleTimeout,
			MaxIdleConnsPerHost: idleMax,
			DisableCompression:  true,
		},
		header: func() http.Header {
			return http.Header{"Authorization": {authorization}, "User-Agent": {name}}
		},
	}
}

// exchange sends a request once. It gives up when no answer has begun within limit, or the answer then stops for as
// long. An error's outcome is unknown if the request may have reached the node.
func (l *link) exchange(ctx context.Context, address string, r request, limit time.Duration) (reply, *Error) {
	target, err := url.ParseRequestURI("/v1/" + r.path)
	if err != nil {
		return reply{}, caused(ErrInvalid, "the path is not valid", err)
	}
	target.Scheme = "https"
	target.Host = address
	outgoing := &http.Request{Method: r.method, URL: target, Header: l.header()}
	if r.idempotencyKey != "" {
		outgoing.Header.Set("Idempotency-Key", r.idempotencyKey)
	}
	if len(r.body) > 0 {
		// With no GetBody, net/http cannot repeat the request unseen, which would hide the loss of a pop's reply.
		outgoing.Body = io.NopCloser(bytes.NewReader(r.body))
		outgoing.ContentLength = int64(len(r.body))
		outgoing.Header.Set("Content-Type", "application/json")
	}

	var connected atomic.Bool
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(limit, func() { cancel(errSilent) })
	defer watchdog.Stop()
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	answer, err := l.roundTrip(outgoing.WithContext(httptrace.WithClientTrace(ctx, trace)), func() {
		watchdog.Reset(limit)
	})
	if err == nil {
		return answer, nil
	}
	if context.Cause(ctx) == errSilent {
		err = errSilent
	}
	return reply{}, caused(ErrUnavailable, address, err).labelled(connected.Load())
}

func (l *link) roundTrip(outgoing *http.Request, onProgress func()) (reply, error) {
	response, err := l.http.RoundTrip(outgoing)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	var body bytes.Buffer
	body.Grow(int(min(max(response.ContentLength, 0), encodedBytesMax)) + bytes.MinRead)
	_, err = body.ReadFrom(watchedReader{response.Body, onProgress})
	return reply{response.StatusCode, body.Bytes()}, err
}

type watchedReader struct {
	io.Reader
	onProgress func()
}

func (w watchedReader) Read(into []byte) (int, error) {
	w.onProgress()
	return w.Reader.Read(into)
}

// decode reads a successful reply into a value, unless that is nil, and any other as an error.
func (r reply) decode(into any) *Error {
	if r.status/100 != 2 {
		var refusal struct{ Error *wireError }
		if json.Unmarshal(r.body, &refusal) == nil && refusal.Error != nil {
			return refusal.Error.toError()
		}
		if r.status/100 == 4 {
			return failure(ErrInvalid, "the node answered with status %d", r.status)
		}
		return failure(ErrUnavailable, "the node answered with status %d", r.status).labelled(true)
	}
	if into != nil && len(r.body) > 0 {
		if err := json.Unmarshal(r.body, into); err != nil {
			return caused(ErrInvalid, "the node's answer cannot be read", err).labelled(true)
		}
	}
	return nil
}
