//go:build linux

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandform/sandform/internal/enginetest"
	"github.com/sandform/sandform/internal/mockhost"
)

// compareEgress runs one client against servers on loopback: directly, through each runtime's gateway, and through sandbox-runtime's proxy.
func compareEgress(b bench) error {
	dir := b.dir
	world := mockhost.Start(io.Discard, "")
	defer world.Close()
	bulk, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer bulk.Close()
	go func() {
		for connection, err := bulk.Accept(); err == nil; connection, err = bulk.Accept() {
			go serveBulk(connection)
		}
	}()
	self, err := os.Executable()
	at := func(host string) (addresses []string) {
		for _, port := range []int{world.Ports["HTTP"], bulk.Addr().(*net.TCPAddr).Port, world.Ports["ECHO"]} {
			addresses = append(addresses, fmt.Sprint(host, ":", port))
		}
		return addresses
	}
	settings := filepath.Join(dir, "srt.json")
	if err := cmp.Or(err, os.WriteFile(settings, []byte(`{"network": {"allowedDomains": ["127.0.0.1"], "deniedDomains": []},
		"filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []}}`), 0o644)); err != nil {
		return err
	}
	sandform := func(runtime string) []string {
		return slices.Concat([]string{
			"sandform", "run", "-image", enginetest.Image, "-set", "runtime=" + runtime, "-set", "limits.cpus=2", "-read", self,
			"-allow", "bench.test:*", "-set", "network.hosts.bench.test=127.0.0.1", "--", self, clientVerb,
		}, at("bench.test"))
	}
	names := []string{"direct", "process", "docker", "sandbox-runtime"}
	contenders := [][]string{
		append([]string{self, clientVerb}, at("127.0.0.1")...), sandform("process"), sandform("docker"),
		{"srt", "--settings", settings, self, clientVerb, at("127.0.0.1")[0]},
	}
	results := make([][]clientResult, len(contenders))
	for range b.rounds {
		for i, args := range contenders {
			var result clientResult
			s, err := measure(dir, args...)
			if err != nil {
				return err
			}
			if err := json.Unmarshal([]byte(s.output[max(strings.IndexByte(s.output, '{'), 0):]), &result); err != nil {
				return fmt.Errorf("%w in %s", err, s.output)
			}
			results[i] = append(results[i], result)
		}
	}
	const direct, srt = 0, 3
	for _, m := range []struct {
		name   string
		unit   unit
		peer   int
		target target
		of     func(clientResult) []float64
	}{
		{"Download of 256 MiB", megabytesPerSecond, direct, reaches(0.8), func(r clientResult) []float64 { return r.Transfers[download] }},
		{"Download from a Reno server", megabytesPerSecond, direct, reaches(0.8), func(r clientResult) []float64 { return r.Transfers[unpacedDownload] }},
		{"Upload of 256 MiB", megabytesPerSecond, direct, reaches(0.8), func(r clientResult) []float64 { return r.Transfers[upload] }},
		{"New connection and one echo", milliseconds, direct, addsUnder(1), func(r clientResult) []float64 { return []float64{r.Connection} }},
		{"Connections held of " + thousands(held), number, direct, reaches(1), func(r clientResult) []float64 { return []float64{float64(r.Held)} }},
		{"Requests, kept alive", perSecond, srt, reaches(2), func(r clientResult) []float64 { return []float64{r.Requests} }},
		{"Requests, a connection each", perSecond, srt, reaches(2), func(r clientResult) []float64 { return []float64{r.Reconnects} }},
	} {
		of := func(contender int) float64 {
			var values []float64
			for _, run := range results[contender] {
				values = append(values, m.of(run)...)
			}
			return median(values)
		}
		for i := direct + 1; i < srt; i++ {
			b.report(row{m.name + ", " + names[i], m.unit, of(i), names[m.peer], of(m.peer), m.target})
		}
	}
	return nil
}
