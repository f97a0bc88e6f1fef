//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandform/sandform/sandbox/egress/trap"
)

// clientVerb makes this program the one that is measured inside a sandbox. It prints a clientResult.
const clientVerb = "client"

type clientResult struct {
	Transfers            [directions][]float64 // MB/s
	Connection           float64               // ms to connect and have one byte echoed
	Held                 int
	Requests, Reconnects float64 // each second, on kept connections and on a new one each time
}

const (
	// One transfer can be twice as fast as the next, by which cores its ends land on, so there are many.
	bulkSize, transfers = 256 << 20, 9
	held                = 1000
)

// runClient takes the addresses of an HTTP server and, unless only HTTP can be had, of a bulk server and an echo server.
func runClient(addresses []string) error {
	var r clientResult
	var failures [5]error
	r.Requests, failures[0] = requestRate(addresses[0], true)
	r.Reconnects, failures[1] = requestRate(addresses[0], false)
	if len(addresses) == 3 {
		// The name is looked up once, as the time of a lookup is not that of a connection.
		bulk, bulkErr := net.ResolveTCPAddr("tcp", addresses[1])
		echo, echoErr := net.ResolveTCPAddr("tcp", addresses[2])
		if err := errors.Join(bulkErr, echoErr); err != nil {
			return err
		}
		for i := byte(0); i < transfers*directions && failures[2] == nil; i++ {
			var rate float64
			rate, failures[2] = throughput(bulk, i%directions)
			r.Transfers[i%directions] = append(r.Transfers[i%directions], rate)
		}
		r.Connection, failures[3] = connectionTime(echo)
		r.Held, failures[4] = hold(echo)
	}
	return errors.Join(append(failures[:], json.NewEncoder(os.Stdout).Encode(r))...)
}

// stream moves bulkSize bytes, in the calls that an ordinary program makes.
func stream(connection net.Conn, receive bool) (err error) {
	buffer := make([]byte, 128<<10)
	for moved, size := 0, 0; moved < bulkSize && err == nil; moved += size {
		if receive {
			size, err = connection.Read(buffer)
		} else {
			size, err = connection.Write(buffer)
		}
	}
	return err
}

// The byte that a bulk server is sent first. It answers an upload once it has it all.
const (
	upload byte = iota
	download
	unpacedDownload // from a server that uses Reno, whatever the machine's default is
	directions
)

// serveBulk leaves it to the client to report a failure.
func serveBulk(connection net.Conn) {
	defer connection.Close()
	asked := []byte{0}
	_, _ = connection.Read(asked)
	if raw, err := connection.(*net.TCPConn).SyscallConn(); err == nil && asked[0] == unpacedDownload {
		_ = raw.Control(func(fd uintptr) { _ = trap.Unpace(int(fd)) })
	}
	if stream(connection, asked[0] == upload) == nil && asked[0] == upload {
		_, _ = connection.Write(asked)
	}
}

func throughput(server *net.TCPAddr, direction byte) (float64, error) {
	connection, err := net.DialTCP("tcp", nil, server)
	if err != nil {
		return 0, err
	}
	defer connection.Close()
	began, request := time.Now(), []byte{direction}
	_, err = connection.Write(request)
	if err = errors.Join(err, stream(connection, direction != upload)); err == nil && direction == upload {
		_, err = connection.Read(request)
	}
	return bulkSize / 1e6 / time.Since(began).Seconds(), err
}

func ping(connection net.Conn) error {
	if _, err := connection.Write([]byte{0}); err != nil {
		return err
	}
	_, err := connection.Read([]byte{0})
	return err
}

func connectionTime(server *net.TCPAddr) (float64, error) {
	var times []float64
	for range 1000 {
		began := time.Now()
		connection, err := net.DialTCP("tcp", nil, server)
		if err == nil {
			err = ping(connection)
			times = append(times, time.Since(began).Seconds()*1e3)
			connection.Close()
		}
		if err != nil {
			return 0, err
		}
	}
	return median(times), nil
}

// hold opens connections, and counts those that answer once all are open.
func hold(server *net.TCPAddr) (answering int, err error) {
	var open []net.Conn
	for range held {
		connection, err := net.DialTCP("tcp", nil, server)
		if err != nil {
			return 0, err
		}
		defer connection.Close()
		open = append(open, connection)
	}
	for _, connection := range open {
		if ping(connection) == nil {
			answering++
		}
	}
	return answering, nil
}

// requestRate has 8 clients ask for two seconds. Where the sandbox names a proxy, they use it.
func requestRate(server string, keepAlive bool) (float64, error) {
	const clients = 8
	transport := &http.Transport{DisableKeepAlives: !keepAlive, MaxIdleConnsPerHost: clients}
	defer transport.CloseIdleConnections()
	if proxy := os.Getenv("HTTP_PROXY"); proxy != "" {
		transport.Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(proxy) }
	} else if address, err := net.ResolveTCPAddr("tcp", server); err == nil {
		transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return net.DialTCP("tcp", nil, address) }
	}
	var counts [clients]int
	var group errgroup.Group
	began := time.Now()
	for i := range counts {
		group.Go(func() error {
			for ; time.Since(began) < 2*time.Second; counts[i]++ {
				response, err := (&http.Client{Transport: transport}).Get("http://" + server)
				if err != nil {
					return err
				}
				body, err := io.ReadAll(response.Body)
				if response.Body.Close(); err != nil || string(body) != "hello 0\n" {
					return fmt.Errorf("the answer was %q: %w", body, err)
				}
			}
			return nil
		})
	}
	err, total := group.Wait(), 0
	for _, count := range counts {
		total += count
	}
	return float64(total) / time.Since(began).Seconds(), err
}
