package fabriq

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

type clusterURL struct {
	credentials string
	addresses   []string
	ca          [sha256.Size]byte
}

// parseURL never repeats the URL in an error, since it holds a secret.
func parseURL(text string) (clusterURL, *Error) {
	invalid := func(problem string) (clusterURL, *Error) {
		const form = "fabriq://KEY:SECRET@host:port,host:port?ca=FINGERPRINT"
		return clusterURL{}, failure(ErrInvalid, "the URL %s; its form is %s", problem, form)
	}
	rest, found := strings.CutPrefix(strings.TrimSpace(text), "fabriq://")
	if !found {
		return invalid("does not start with fabriq://")
	}
	at := strings.LastIndexByte(rest, '@')
	if at < 0 {
		return invalid("has no access key")
	}
	parsed := clusterURL{credentials: rest[:at]}
	if !strings.Contains(parsed.credentials, ":") {
		return invalid("has no secret")
	}
	if strings.ContainsFunc(parsed.credentials, isControl) {
		return invalid("has a control character in its key or secret")
	}
	hosts, query, _ := strings.Cut(rest[at+1:], "?")
	for address := range strings.SplitSeq(strings.TrimRight(hosts, "/"), ",") {
		address = strings.TrimSpace(address)
		if !isAddress(address) {
			return invalid("has an address that is not host:port")
		}
		parsed.addresses = append(parsed.addresses, address)
	}
	for pair := range strings.SplitSeq(query, "&") {
		if digits, found := strings.CutPrefix(pair, "ca="); found {
			ca, err := hex.DecodeString(digits)
			if err != nil || len(ca) != sha256.Size {
				return invalid("has a ca that is not 64 hexadecimal digits")
			}
			parsed.ca = [sha256.Size]byte(ca)
			return parsed, nil
		}
	}
	return invalid("has no ca fingerprint")
}

func isControl(c rune) bool { return c < ' ' || c == 0x7f }

func isAddress(address string) bool {
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" || strings.ContainsAny(host, " /") {
		return false
	}
	_, err = strconv.ParseUint(port, 10, 16)
	return err == nil
}

// findURL looks where the command line does.
func findURL() (string, *Error) {
	if url := os.Getenv("FABRIQ_URL"); url != "" {
		return url, nil
	}
	if path := os.Getenv("FABRIQ_URL_FILE"); path != "" {
		url, err := os.ReadFile(path)
		if err != nil {
			// The path is left out, in case the URL itself was put there.
			return "", failure(ErrInvalid, "the file that FABRIQ_URL_FILE names cannot be read")
		}
		return string(url), nil
	}
	var dev struct{ URL string }
	contents, err := readDevFile()
	if err != nil || json.Unmarshal(contents, &dev) != nil || dev.URL == "" {
		return "", failure(ErrInvalid, "there is no URL: set FABRIQ_URL or FABRIQ_URL_FILE, or run `fabriq dev`")
	}
	return dev.URL, nil
}

func readDevFile() ([]byte, error) {
	data := os.Getenv("XDG_DATA_HOME")
	if data == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, err
		}
		data = filepath.Join(home, ".local", "share")
	}
	return os.ReadFile(filepath.Join(data, "fabriq", "dev", "dev.json"))
}
