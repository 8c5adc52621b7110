package fabriq_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"fabriq.example/sdk/go"
)

func TestABadURLNamesItsFaultAndHidesItsSecret(t *testing.T) {
	for url, fault := range map[string]string{
		"http://K:hunter2@127.0.0.1:1":          "start with",
		"fabriq://127.0.0.1:1":                  "no access key",
		"fabriq://hunter2@127.0.0.1:1":          "no secret",
		"fabriq://K:hunter2\n@127.0.0.1:1":      "control character",
		"fabriq://K:hunter2@127.0.0.1?ca=00":    "not host:port",
		"fabriq://K:hunter2@[::1]:1,?ca=00":     "not host:port",
		"fabriq://K:hunter2@[::1]:1":            "no ca",
		"fabriq://K:hunter2@127.0.0.1:1/?ca=00": "64 hexadecimal",
	} {
		_, err := fabriq.Connect(ctx, url)
		failed(t, err, fabriq.ErrInvalid)
		if !strings.Contains(err.Error(), fault) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", url, err)
		}
	}
}

func TestWithNoURLTheVariableComesBeforeTheFileAndTheDevCluster(t *testing.T) {
	url := newFakeNode(t).url
	home := t.TempDir()
	t.Setenv("XDG_DATA_HOME", home)
	t.Setenv("FABRIQ_URL_FILE", "")
	t.Setenv("FABRIQ_URL", "")
	failed(t, errorOf(fabriq.Connect(ctx, "")), fabriq.ErrInvalid)

	dev := filepath.Join(home, "fabriq", "dev")
	ok(t, os.MkdirAll(dev, 0o700))
	ok(t, os.WriteFile(filepath.Join(dev, "dev.json"), fmt.Appendf(nil, `{"url":%q}`, url), 0o600))
	connect(t, "")

	file := filepath.Join(home, "client.url")
	t.Setenv("FABRIQ_URL_FILE", file)
	failed(t, errorOf(fabriq.Connect(ctx, "")), fabriq.ErrInvalid)
	ok(t, os.WriteFile(file, []byte(url+"\n"), 0o600))
	connect(t, "")

	ok(t, os.Remove(file))
	t.Setenv("FABRIQ_URL", url)
	connect(t, "")
}

func withOtherCA(url string) string {
	start, _, _ := strings.Cut(url, "ca=")
	return start + "ca=" + strings.Repeat("ab", 32)
}

func TestAWrongCAOrSecretIsDenied(t *testing.T) {
	t.Parallel()
	url := must(nodeURL())
	for _, wrong := range []string{withOtherCA(url), withOtherCA(newFakeNode(t).url)} {
		_, err := fabriq.Connect(ctx, wrong)
		failed(t, err, fabriq.ErrDenied)
		equal(t, strings.Contains(err.Error(), "another cluster"), true)
	}
	failed(t, errorOf(fabriq.Connect(ctx, strings.Replace(url, "@", "x@", 1))), fabriq.ErrDenied)
}

func TestANodeOfAnotherClusterIsPassedOverAndGetsNoRequest(t *testing.T) {
	t.Parallel()
	own, foreign := newFakeNode(t), newFakeNode(t)
	client := connect(t, strings.Replace(own.url, "@", "@"+foreign.Listener.Addr().String()+",", 1))
	pushed := inBackground(func() error { return errorOf(client.Push(ctx, "q", fabriq.Text("a"))) })
	own.next(t).answer <- busy
	own.next(t).confirm()
	ok(t, receive(t, pushed))
	equal(t, len(foreign.calls), 0)
}

func TestPrintingAClientShowsNoSecret(t *testing.T) {
	client, _ := withFakeNode(t, time.Second)
	for _, verb := range []string{"%+v", "%s"} {
		equal(t, strings.Contains(fmt.Sprintf(verb, client), "hunter2"), false)
	}
}
