package helper_test

import (
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandform/sandform/internal/enginetest"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

func askTCP(address, question string) (string, error) {
	connection, err := net.Dial("tcp", address)
	if err != nil {
		return "", err
	}
	defer connection.Close()
	_ = connection.SetDeadline(time.Now().Add(20 * time.Second))
	_, _ = io.WriteString(connection, question)
	_ = connection.(*net.TCPConn).CloseWrite()
	answer, err := io.ReadAll(connection)
	return string(answer), err
}

func TestGatewayRelaysIntoASandboxWithNoNetwork(t *testing.T) {
	t.Parallel()
	enginetest.Require(t)
	link, programs := sharedDir(t), sharedDir(t)
	build := exec.Command("go", "build", "-trimpath", "-o", programs, "./testdata/echo")
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+engineArch(t))
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	sandbox := start(t, wire.Init{Link: true, Command: []string{"/programs/echo"}}.Args(),
		"--network=none", "--pids-limit=64", "-v", link+":"+wire.LinkDir+":ro", "-v", programs+":/programs:ro")
	gateway := start(t, wire.GatewayArgs([]string{"1000:7000/tcp", "1001:7001/tcp", "1002:7000/udp"}),
		"--user=65533", "--pids-limit=64", "--sysctl=net.ipv4.ip_unprivileged_port_start=0", "-v", link+":"+wire.LinkDir,
		"-p", "127.0.0.1::1000", "-p", "127.0.0.1::1001", "-p", "127.0.0.1::1002/udp")
	published := func(port string) string { return docker(t, "port", gateway, port) }

	var flow net.Conn
	converse := func(when string) {
		address := published("1000")
		for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
			if answer, _ := askTCP(address, ""); answer != "" {
				break
			}
		}
		question := strings.Repeat("0123456789", 50_000)
		var clients sync.WaitGroup
		for range 20 {
			clients.Go(func() {
				if answer, err := askTCP(address, question); answer != "127.0.0.2 "+question {
					t.Errorf("%s: %d bytes, %.20q, %v", when, len(answer), answer, err)
				}
			})
		}
		clients.Wait()

		if address = published("1002/udp"); flow == nil || flow.RemoteAddr().String() != address {
			socket, err := net.Dial("udp", address)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { socket.Close() })
			flow = socket
		}
		_ = flow.SetDeadline(time.Now().Add(10 * time.Second))
		_, _ = io.WriteString(flow, when)
		answer := make([]byte, 100)
		if size, err := flow.Read(answer); string(answer[:size]) != when {
			t.Errorf("%s, over UDP: %q, %v", when, answer[:size], err)
		}
	}
	converse("at first")
	if answer, _ := askTCP(published("1001"), "hello"); answer != "" {
		t.Errorf("a listener on 127.0.0.1 alone answered %q", answer)
	}
	docker(t, "restart", sandbox)
	converse("after the sandbox restarted")
	docker(t, "stop", gateway)
	if code := docker(t, "wait", gateway); code != "0" {
		t.Errorf("the gateway exited with %s", code)
	}
	docker(t, "start", gateway)
	converse("after the gateway restarted")
}
