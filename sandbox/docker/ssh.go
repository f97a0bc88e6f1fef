package docker

import (
	"bufio"
	"context"
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/sandform/sandform/internal/printable"
)

// logins is how many ssh connections are set up at once. An sshd drops some of those beyond its tenth.
const logins = 4

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// fewAtOnce makes a dialer that only starts ssh return when the engine has answered through it.
func fewAtOnce(dial dialer) dialer {
	turns := make(chan struct{}, logins)
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		keep := context.AfterFunc(ctx, func() { conn.Close() })
		if err = greet(ctx, conn); !keep() {
			return nil, ctx.Err()
		}
		if err != nil {
			conn.Close()
			if _, said, found := strings.Cut(err.Error(), "stderr="); found && strings.TrimSpace(said) != "" {
				err = errors.New(printable.Line(strings.Join(strings.Fields(said), " ")))
			}
			return nil, err
		}
		return conn, nil
	}
}

func greet(ctx context.Context, conn net.Conn) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, "http://docker/_ping", nil)
	if err != nil {
		return err
	}
	_ = request.Write(conn) // if ssh has ended, the read says why
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}
