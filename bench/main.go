//go:build linux

// Command bench times whole commands of Sandform and its peers on one machine. bench/run starts it.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func main() {
	if len(os.Args) > 2 && os.Args[1] == clientVerb {
		if err := runClient(os.Args[2:]); err != nil {
			log.Fatal(err)
		}
		return
	}
	plugins := flag.String("plugins", "", "the folder of OpenTofu's providers")
	sizes := flag.String("sizes", "1,10,100", "the numbers of sandboxes")
	rounds := flag.Int("rounds", 3, "how often each tool applies and destroys")
	plans := flag.Int("plans", 9, "how many no-change plans each round has")
	only := flag.String("only", "", "measure one part alone: launch, hiding, egress, learning, javascript, policies or kubernetes")
	flag.Parse()
	log.SetFlags(0)
	if err := run(*plugins, *sizes, *only, *rounds, *plans); err != nil {
		log.Fatal(err)
	}
}

func run(plugins, sizes, only string, rounds, plans int) error {
	dir, err := os.MkdirTemp("", "sandform-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	// Sandform compiles its helper once for each version, as OpenTofu installs its provider once.
	if _, err := measure(dir, "sandform", "doctor"); err != nil {
		return err
	}

	parts := map[string]func() error{
		"launch":     func() error { return compareLaunch(dir, 4*rounds*plans) },
		"hiding":     func() error { return compareHiding(dir, rounds) },
		"egress":     func() error { return compareEgress(dir, rounds) },
		"javascript": func() error { return compareJavaScript(dir, rounds) },
		"kubernetes": func() error { return compareKubernetes(dir, rounds) },
		"policies":   func() error { return comparePolicies(dir, rounds) },
		"learning":   func() error { return compareLearning(dir, rounds*plans) },
	}
	if only != "" && parts[only] == nil {
		return fmt.Errorf("there is no part %q", only)
	} else if only != "" {
		return parts[only]()
	}

	fmt.Println("| Sandboxes | Measure | Sandform | Compose | OpenTofu | Compose ÷ Sandform | OpenTofu ÷ Sandform |")
	fmt.Println("|---|---|---|---|---|---|---|")
	peers := map[int]float64{}
	for size := range strings.SplitSeq(sizes, ",") {
		count, err := strconv.Atoi(size)
		if err != nil {
			return err
		}
		if peers[count], err = compareTools(dir, plugins, count, rounds, plans); err != nil {
			return err
		}
	}
	fmt.Println()
	if err := compareAudit(dir, rounds*plans); err != nil {
		return err
	}
	fmt.Println("\n| Sandboxes | First apply, ms | Faster peer on Docker, ms | Ratio | Idle PSS each, MB |")
	fmt.Println("|---|---|---|---|---|")
	for _, count := range slices.Sorted(maps.Keys(peers)) {
		if err := compareProcess(dir, count, rounds, peers[count]); err != nil {
			return err
		}
	}
	for _, name := range []string{"launch", "hiding", "egress", "learning", "javascript", "policies", "kubernetes"} {
		fmt.Println()
		if err := parts[name](); err != nil {
			return err
		}
	}
	return nil
}

// sample is one run of a command.
type sample struct {
	milliseconds float64
	megabytes    float64 // the peak resident size of its largest process
	output       string
}

func measure(dir string, args ...string) (sample, error) {
	var output bytes.Buffer
	command := exec.Command(args[0], args[1:]...)
	command.Dir, command.Stdout, command.Stderr = dir, &output, &output
	began := time.Now()
	if err := command.Run(); err != nil {
		return sample{}, fmt.Errorf("%s: %w\n%s", strings.Join(args, " "), err, &output)
	}
	elapsed := time.Since(began)
	peak := command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10
	return sample{milliseconds: elapsed.Seconds() * 1e3, megabytes: float64(peak) / 1e6, output: output.String()}, nil
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
