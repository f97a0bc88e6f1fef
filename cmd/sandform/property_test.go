//go:build unix

package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandform/sandform/internal/enginetest"
)

var (
	seed  = flag.Uint64("seed", 1, "what TestApplyThenPlan draws its configurations from")
	steps = flag.Int("steps", 12, "how many configurations TestApplyThenPlan applies")
)

// choices are the independent parts of a sandbox block, each with some of the ways to write it.
var choices = [][]string{
	{`image = var.base`, `image = image.built`},
	{``, `command = ["sleep", "9999"]`, `command = ["true"]`, `entrypoint = ["sleep"]` + "\n" + `command = [9999]`, `entrypoint = []`},
	{``, `user = 1000`, `user = "1000:5"`},
	{``, `workdir = "/tmp/"`, `workdir = "/"`},
	{``, `env = { A = "", "b.c" = "x=y\n", PATH = "/bin" }`, `env = { S = sensitive("s"), N = null }`},
	{``, `labels = { "a b" = "é" }`, `labels = {}`},
	{``, `pass_env = ["PROJ*", "UNSET"]`, `secret "S2" { from_env = "IMAGE" }`},
	{``, `restart = "on-failure"`, `restart = "No"`},
	{``, `stop_timeout = 0`, `stop_timeout = "1m"`},
	{``, `limits { memory = "100.5m" }`, `limits { cpus = 1/3 }`, `limits { swap = "1g" }`, `limits { pids = "64" }`, `limits { timeout = 1.5 }`},
	{``, `network { join = [network.a] }`, `network { join = [network.b, network.a, network.b] }`, `network {}`},
	{``, `filesystem { writable_root = true }`, "filesystem {\nread = [\"data\"]\nhide = [\"*.key\"]\n}"},
	{``, "mount {\ntmpfs = \"1m\"\ntarget = \"/tmp\"\n}", "mount {\nvolume = volume.v\ntarget = \"/v/\"\n}",
		"mount {\nsource = \"data/a.key\"\ntarget = \"/etc/hosts\"\n}"},
	{``, `health { command = ["true"] }`, "health {\ncommand = [\"true\"]\ninterval = \"0.25\"\nstart_period = \"1m\"\n}"},
	{``, `privileges { sysctls = { "kernel.shmmni" = 100 } }`, `privileges { devices = ["/dev/zero:/dev/z"] }`},
}

// TestApplyThenPlan walks through drawn configurations. After each apply, nothing may differ.
func TestApplyThenPlan(t *testing.T) {
	enginetest.Require(t)
	t.Parallel()
	s, random := newSession(t), rand.New(rand.NewPCG(*seed, 0))
	if err := os.MkdirAll(filepath.Join(s.dir, "data"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(s.dir, "data", "a.key"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	blocks := make([][]string, 4)
	for step := range *steps {
		config := "network \"a\" {}\nnetwork \"b\" {}\nvolume \"v\" {}\n" +
			"image \"built\" {\nfrom = var.base\nuser = 7\nenv = { A = \"image\" }\ncommand = [\"sleep\", \"8888\"]\n}\n"
		for i := range blocks {
			// The first block changes little at a time, so that changes in place come up too.
			for part, ways := range choices {
				if step == 0 {
					blocks[i] = append(blocks[i], ways[0])
				}
				if random.IntN(len(choices)) <= 4*i {
					blocks[i][part] = ways[random.IntN(len(ways))]
				}
			}
			config += fmt.Sprintf("sandbox \"s%d\" {\ncount = %d\n%s\n}\n", i, min(random.IntN(8), 1), strings.Join(blocks[i], "\n"))
		}
		s.configure("docker", config)
		for _, command := range [][]string{{"apply", "-auto-approve"}, {"plan", "-detailed-exitcode"}} {
			if code, output := s.run(command...); code != 0 {
				t.Fatalf("-seed=%d, step %d: %s exited with %d:\n%s\n%s", *seed, step, command[0], code, config, output)
			}
		}
	}
}
