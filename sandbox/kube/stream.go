package kube

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	gorilla "github.com/gorilla/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/transport/websocket"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/helper/caller"
)

// In this protocol each message starts with the number of its channel. client-go's
// remotecommand speaks it too, but brings the whole core API into every start.
const (
	execProtocol = "v5.channel.k8s.io"

	channelStdin  = 0
	channelStdout = 1
	channelStderr = 2
	channelStatus = 3
	channelResize = 4
	channelClose  = 255

	pingPeriod = 15 * time.Second
)

func (c *cluster) helperIn(pod *live) caller.Helper {
	return func(ctx context.Context, p caller.Process) (int, error) { return c.stream(ctx, pod.Metadata.Name, p) }
}

// channels is the writing side of an exec's connection.
type channels struct {
	mutex sync.Mutex
	conn  *gorilla.Conn
}

func (s *channels) send(channel byte, data []byte) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.conn.WriteMessage(gorilla.BinaryMessage, append([]byte{channel}, data...))
}

// Write sends to standard input.
func (s *channels) Write(data []byte) (int, error) { return len(data), s.send(channelStdin, data) }

func (c *cluster) stream(ctx context.Context, pod string, p caller.Process) (int, error) {
	address := c.at(c.client.Get(), pods, pod).SubResource("exec").Param("container", sandboxContainer).Param("stdout", "true")
	for name, set := range map[string]bool{"stdin": p.Stdin != nil, "stderr": p.Terminal == nil, "tty": p.Terminal != nil} {
		address.Param(name, strconv.FormatBool(set))
	}
	for _, arg := range p.Args {
		address.Param("command", arg)
	}
	// Cancelled halfway, this could start a command that nobody knows to end.
	connecting, cancel := context.WithTimeout(context.WithoutCancel(ctx), connectTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(connecting, http.MethodGet, address.URL().String(), nil)
	if err != nil {
		return 0, err
	}
	transport, holder, err := websocket.RoundTripperFor(c.config)
	if err != nil {
		return 0, err
	}
	conn, err := websocket.Negotiate(transport, holder, request, execProtocol)
	if err != nil {
		return 0, fmt.Errorf("nothing can be run in the pod %s: %w", pod, err)
	}
	defer conn.Close()
	ctx, end := context.WithCancel(ctx)
	defer end()
	context.AfterFunc(ctx, func() { conn.Close() })

	out := &channels{conn: conn}
	go out.attend(ctx, p.Terminal)
	if p.Stdin != nil {
		go func() {
			_, _ = io.Copy(out, p.Stdin) // a command need not read it all
			if p.Terminal == nil {
				_ = out.send(channelClose, []byte{channelStdin})
			}
		}()
	}
	code, err := receive(conn, p)
	if err != nil {
		return 0, cmp.Or(context.Cause(ctx), err)
	}
	return code, nil
}

// attend passes on a terminal's sizes, and keeps a proxy from taking a quiet command for a dead connection.
func (s *channels) attend(ctx context.Context, terminal *sandbox.Terminal) {
	resize := func(size sandbox.Size) {
		_ = s.send(channelResize, fmt.Appendf(nil, `{"Width":%d,"Height":%d}`, size.Columns, size.Rows))
	}
	var sizes <-chan sandbox.Size
	if terminal != nil {
		sizes = terminal.Resized
		resize(terminal.Size)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pingPeriod):
			_ = s.conn.WriteControl(gorilla.PingMessage, nil, time.Now().Add(pingPeriod))
		case size, open := <-sizes:
			if !open {
				sizes = nil
			} else {
				resize(size)
			}
		}
	}
}

// receive copies the output until the server hangs up, and returns the exit code.
func receive(conn *gorilla.Conn, p caller.Process) (int, error) {
	var outcome *metav1.Status
	for {
		_, message, err := conn.NextReader()
		if err != nil && outcome != nil {
			return exitCode(outcome)
		} else if err != nil {
			return 0, fmt.Errorf("the connection to the pod was lost: %w", err)
		}
		var channel byte
		if binary.Read(message, binary.BigEndian, &channel) != nil {
			continue
		}
		switch channel {
		case channelStdout:
			_, err = io.Copy(p.Stdout, message)
		case channelStderr:
			_, err = io.Copy(p.Stderr, message)
		case channelStatus:
			if err = json.NewDecoder(message).Decode(&outcome); errors.Is(err, io.EOF) { // a channel opens with an empty message
				err = nil
			}
		}
		if err != nil {
			return 0, err
		}
	}
}

func exitCode(outcome *metav1.Status) (int, error) {
	if outcome.Status == metav1.StatusSuccess {
		return 0, nil
	}
	for _, cause := range cmp.Or(outcome.Details, &metav1.StatusDetails{}).Causes {
		if cause.Type == "ExitCode" {
			return strconv.Atoi(cause.Message)
		}
	}
	return 0, errors.New(outcome.Message)
}
