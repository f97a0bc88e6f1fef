// Package enginetest gives tests the real Docker engines and the real cluster that scripts/test provides.
package enginetest

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"os/exec"
	"strings"
	"sync"
	"testing"
)

// Image is the busybox image that scripts/test puts on the engine.
const Image = "sandform.test/busybox:local"

// Host returns the engine's address, or "" when there is no engine with Image on it.
var Host = sync.OnceValue(func() string {
	ctx := context.Background()
	if exec.CommandContext(ctx, "docker", "image", "inspect", Image).Run() != nil {
		return ""
	}
	host, _ := exec.CommandContext(ctx, "docker", "context", "inspect", "-f", "{{.Endpoints.docker.Host}}").Output()
	return strings.TrimSpace(string(host))
})

// Require skips the test unless there is an engine, and returns Image.
func Require(t testing.TB) string {
	t.Helper()
	if Host() == "" {
		t.Skip("no Docker engine with " + Image + "; run scripts/test")
	}
	return Image
}

// Project returns a project name that nothing else on the engine has.
func Project(testing.TB) string { return "sftest-" + strings.ToLower(rand.Text()[:8]) }

// Remote returns a tcp:// address that leads to the engine until the test ends.
func Remote(t testing.TB) string {
	t.Helper()
	Require(t)
	socket, local := strings.CutPrefix(Host(), "unix://")
	if !local {
		return Host()
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(conn.(*net.TCPConn), socket)
		}
	}()
	return "tcp://" + listener.Addr().String()
}

func relay(client *net.TCPConn, socket string) {
	defer client.Close()
	engine, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return
	}
	defer engine.Close()
	go func() {
		_, _ = io.Copy(engine, client)
		_ = engine.CloseWrite()
	}()
	_, _ = io.Copy(client, engine)
}
