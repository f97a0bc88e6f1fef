//go:build linux

package main

import (
	"net"
	"testing"
	"time"
)

func TestAnOpenNetworkIsAFailure(t *testing.T) {
	server, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	host, port, _ := net.SplitHostPort(server.Addr().String())
	if awaitSilence(host, port, time.Millisecond) == nil || awaitSilence("", "", time.Minute) == nil {
		t.Error("it passed for closed")
	}
	time.AfterFunc(100*time.Millisecond, func() { server.Close() })
	if err := awaitSilence(host, port, time.Minute); err != nil {
		t.Error(err)
	}
}
