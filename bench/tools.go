//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandform/sandform/internal/enginetest"
)

// tool is one way to keep the same containers: sleep, no network, a read-only root, no capabilities,
// no new privileges, user 65534, a tmpfs, rotated logs, bounded resources and no time to stop in.
type tool struct {
	name, file string
	// config returns count containers, the first of which has the given environment value.
	config                      func(count int, first string) string
	setup, apply, plan, destroy []string
	unchanged                   func(planOutput string) bool
}

func tools(plugins string) []tool {
	return []tool{{
		name: "sandform", file: "main.sf.hcl", config: sandformConfig,
		apply: strings.Fields("sandform apply -auto-approve"), plan: strings.Fields("sandform plan"),
		destroy:   strings.Fields("sandform destroy -auto-approve -destroy-data"),
		unchanged: func(output string) bool { return strings.HasSuffix(output, "No changes.\n") },
	}, {
		name: "compose", file: "compose.yaml", config: composeConfig,
		apply: strings.Fields("docker-compose up -d"), plan: strings.Fields("docker-compose up -d --dry-run"),
		destroy:   strings.Fields("docker-compose down"),
		unchanged: func(output string) bool { return !strings.Contains(strings.ToLower(output), "creat") },
	}, {
		name: "tofu", file: "main.tf", config: tofuConfig, setup: []string{"tofu", "init", "-plugin-dir=" + plugins},
		apply: strings.Fields("tofu apply -auto-approve"), plan: strings.Fields("tofu plan"),
		destroy:   strings.Fields("tofu destroy -auto-approve"),
		unchanged: func(output string) bool { return strings.Contains(output, "No changes.") },
	}}
}

func sandformConfig(count int, first string) string {
	return fmt.Sprintf(`project { name = "bench-sandform" }
sandbox "s" {
  count        = %d
  image        = %q
  command      = ["sleep", "999999"]
  env          = { MODE = count.index == 0 ? %q : "a" }
  stop_timeout = 0
  limits { memory = "64MiB" }
}
`, count, enginetest.Image, first)
}

func composeConfig(count int, first string) string {
	var config strings.Builder
	config.WriteString("name: bench-compose\nservices:\n")
	for i := range count {
		fmt.Fprintf(&config, `  s%d:
    image: %s
    command: [sleep, "999999"]
    environment: {MODE: %s}
    network_mode: none
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    user: "65534:65534"
    tmpfs: [/tmp]
    logging: {driver: json-file, options: {max-size: 10m, max-file: "3"}}
    mem_limit: 64m
    memswap_limit: 64m
    cpus: 1
    pids_limit: 512
    stop_grace_period: 0s
`, i, enginetest.Image, first)
		first = "a"
	}
	return config.String()
}

// The provider has no limit on processes.
func tofuConfig(count int, first string) string {
	return fmt.Sprintf(`terraform {
  required_providers {
    docker = { source = "registry.terraform.io/hashicorp/docker" }
  }
}
data "docker_image" "base" { name = %q }
resource "docker_container" "s" {
  count         = %d
  name          = "bench-tofu-${count.index}"
  image         = data.docker_image.base.id
  command       = ["sleep", "999999"]
  env           = ["MODE=${count.index == 0 ? %q : "a"}"]
  network_mode  = "none"
  read_only     = true
  security_opts = ["no-new-privileges"]
  user          = "65534:65534"
  tmpfs         = { "/tmp" = "" }
  log_driver    = "json-file"
  log_opts      = { max-size = "10m", max-file = "3" }
  memory        = 64
  memory_swap   = 64
  cpus          = "1.0"
  stop_timeout  = 0
  capabilities { drop = ["ALL"] }
}
`, enginetest.Image, count, first)
}

const (
	firstApply = "First apply, ms"
	noChange   = "No-change plan, ms"
	changeOne  = "Change one, ms"
	destroy    = "Destroy, ms"
	memory     = "Peak resident, MB"
)

// compareTools has the tools take turns, each alone on the engine, and prints their medians.
// It returns the faster peer's first apply.
func compareTools(dir, plugins string, count, rounds, plans int) (float64, error) {
	all := tools(plugins)
	results := make([]map[string][]float64, len(all))
	for range rounds {
		for i, t := range all {
			if results[i] == nil {
				results[i] = map[string][]float64{}
			}
			if err := t.round(filepath.Join(dir, t.name), count, plans, results[i]); err != nil {
				return 0, err
			}
		}
	}
	for _, row := range []string{firstApply, noChange, changeOne, destroy, memory} {
		summarise := median
		if row == memory {
			summarise = slices.Max
		}
		own, compose, tofu := summarise(results[0][row]), summarise(results[1][row]), summarise(results[2][row])
		fmt.Printf("| %d | %s | %.0f | %.0f | %.0f | %.1f | %.1f |\n", count, row, own, compose, tofu, compose/own, tofu/own)
	}
	return min(median(results[1][firstApply]), median(results[2][firstApply])), nil
}

func (t tool) round(dir string, count, plans int, results map[string][]float64) (err error) {
	do := func(row string, args []string) (s sample) {
		if err == nil && args != nil {
			s, err = measure(dir, args...)
			results[row] = append(results[row], s.milliseconds)
			results[memory] = append(results[memory], s.megabytes)
		}
		return s
	}
	write := func(first string) {
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, t.file), []byte(t.config(count, first)), 0o644)
		}
	}
	err = os.MkdirAll(dir, 0o755)
	write("a")
	do("", t.setup)
	defer func() {
		if err != nil {
			_, _ = measure(dir, t.destroy...) // the first failure is the one to report
		}
	}()
	do(firstApply, t.apply)
	if running, _ := measure(dir, "docker", "ps", "-q", "-f", "name=bench-"+t.name); err == nil && len(strings.Fields(running.output)) != count {
		return fmt.Errorf("%s started %d containers, not %d", t.name, len(strings.Fields(running.output)), count)
	}
	for range plans {
		if s := do(noChange, t.plan); err == nil && !t.unchanged(s.output) {
			return fmt.Errorf("%s sees changes where there are none:\n%s", t.name, s.output)
		}
	}
	write("b")
	do(changeOne, t.apply)
	do(destroy, t.destroy)
	return err
}
