//go:build linux

package egress

import (
	"bytes"
	"net/http"
	"slices"
)

// shortestSecret is the least that is masked, or held back. Anything shorter turns up in data by chance.
const shortestSecret = 8

// masker writes stars over the secrets that a server repeats, as many do in an error. Lengths stay the same.
type masker struct {
	http.ResponseWriter
	secrets [][]byte
	carry   []byte // the end of the body so far, where that could start a secret
	sent    int    // how much of carry has been written
}

func newMasker(w http.ResponseWriter, secrets []string) *masker {
	m := &masker{ResponseWriter: w}
	for _, secret := range secrets {
		if len(secret) >= shortestSecret {
			m.secrets = append(m.secrets, []byte(secret))
		}
	}
	slices.SortFunc(m.secrets, func(a, b []byte) int { return len(b) - len(a) }) // one may hold another
	return m
}

// Unwrap lets http.ResponseController flush and hijack.
func (m *masker) Unwrap() http.ResponseWriter { return m.ResponseWriter }

func (m *masker) mask(data []byte) []byte {
	for _, secret := range m.secrets {
		if bytes.Contains(data, secret) {
			data = bytes.ReplaceAll(data, secret, bytes.Repeat([]byte("*"), len(secret)))
		}
	}
	return data
}

func (m *masker) maskHeader(header http.Header) {
	for _, values := range header {
		for i, value := range values {
			values[i] = string(m.mask([]byte(value)))
		}
	}
}

func (m *masker) WriteHeader(status int) {
	m.maskHeader(m.Header())
	m.ResponseWriter.WriteHeader(status)
}

// Write holds back only a long start of a secret, since a stream that waited on a short one could wait for ever.
func (m *masker) Write(p []byte) (int, error) {
	data := p
	if len(m.carry) > 0 {
		data = slices.Concat(m.carry, p)
	}
	data = m.mask(data)
	start := len(data)
	for _, secret := range m.secrets {
		for at := max(len(data)-len(secret), 0); at < start; at++ {
			if bytes.HasPrefix(secret, data[at:]) {
				start = at
			}
		}
	}
	end := len(data)
	if end-start >= shortestSecret {
		end = max(start, m.sent)
	}
	_, err := m.ResponseWriter.Write(data[m.sent:end])
	m.carry, m.sent = slices.Clone(data[start:]), end-start
	return len(p), err
}

func (m *masker) finish() {
	if m.sent < len(m.carry) {
		_, _ = m.ResponseWriter.Write(m.carry[m.sent:]) // the client may have gone
	}
	m.maskHeader(m.Header()) // the trailers
}
