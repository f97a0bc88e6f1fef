//go:build linux

package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sandform/sandform/internal/enginetest"
)

// tool is one way to keep the same containers: sleep, no network, a read-only root, no capabilities,
// no new privileges, user 65534, a tmpfs, rotated logs, bounded resources and no time to stop in.
type tool struct {
	name, title, file string
	// config returns count containers, the first of which has the given environment value.
	config                      func(count int, first string) string
	setup, apply, plan, destroy []string
	unchanged                   func(planOutput string) bool
}

func tools(plugins string) []tool {
	return []tool{{
		name: "sandform", title: "Sandform", file: "main.sf.hcl", config: sandformConfig,
		apply: strings.Fields("sandform apply -auto-approve"), plan: strings.Fields("sandform plan"),
		destroy:   strings.Fields("sandform destroy -auto-approve -destroy-data"),
		unchanged: func(output string) bool { return strings.HasSuffix(output, "No changes.\n") },
	}, {
		name: "compose", title: "Compose", file: "compose.yaml", config: composeConfig,
		apply: strings.Fields("docker-compose up -d"), plan: strings.Fields("docker-compose up -d --dry-run"),
		destroy:   strings.Fields("docker-compose down"),
		unchanged: func(output string) bool { return !strings.Contains(strings.ToLower(output), "creat") },
	}, {
		name: "tofu", title: "OpenTofu", file: "main.tf", config: tofuConfig, setup: []string{"tofu", "init", "-plugin-dir=" + plugins},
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
	firstApply = "first apply"
	noChange   = "no-change plan"
	changeOne  = "change one"
	destroy    = "destroy"
	memory     = "peak memory"
)

// targetSandboxes is the size at which the life cycle has targets.
const targetSandboxes = 100

func compareTools(b bench) error {
	for size := range strings.SplitSeq(b.sizes, ",") {
		count, err := strconv.Atoi(size)
		if err != nil {
			return err
		}
		if err := compareToolsAt(b, count); err != nil {
			return err
		}
	}
	return nil
}

// compareToolsAt has the tools take turns, each alone on the engine. Then the process runtime has its turn.
func compareToolsAt(b bench, count int) error {
	const own, compose, tofu = 0, 1, 2
	all, results := tools(b.plugins), [3]map[string][]float64{{}, {}, {}}
	for range b.rounds {
		for i, t := range all {
			if err := t.round(filepath.Join(b.dir, t.name), count, b.plans, results[i]); err != nil {
				return err
			}
		}
	}
	judged := count == targetSandboxes
	beside := func(peer int, step string, goal target) row {
		name := fmt.Sprintf("%d on Docker: %s", count, step)
		r := row{name, milliseconds, median(results[own][step]), all[peer].title, median(results[peer][step]), goal.when(judged)}
		if step == memory {
			r.unit, r.own, r.other = megabytes, slices.Max(results[own][step]), slices.Max(results[peer][step])
		}
		return r
	}
	quicker := compose
	if median(results[tofu][firstApply]) < median(results[compose][firstApply]) {
		quicker = tofu
	}
	applied := beside(quicker, firstApply, faster(2))
	b.report(applied, beside(compose, noChange, faster(2)))
	if judged {
		b.report(beside(tofu, noChange, faster(25)))
	}
	b.report(beside(compose, changeOne, faster(1.3)), beside(compose, destroy, within(1)))
	if judged {
		b.report(beside(compose, memory, under(40)))
	}

	took, each, err := applyAsProcesses(b, count)
	if err != nil {
		return err
	}
	name := fmt.Sprint(count, " as processes: ")
	b.report(row{name + firstApply, milliseconds, took, applied.beside + " on Docker", applied.other, faster(8).when(judged)},
		row{measure: name + "idle PSS of each", unit: megabytes, own: each, target: under(6).when(judged)})
	return nil
}

func (t tool) round(dir string, count, plans int, results map[string][]float64) (err error) {
	do := func(step string, args []string) (s sample) {
		run := weigh
		if step == noChange {
			run = measure // it is short enough for the weighing to show
		}
		if err == nil && args != nil {
			s, err = run(dir, args...)
			results[step] = append(results[step], s.milliseconds)
			results[memory] = append(results[memory], s.megabytes)
		}
		return s
	}
	configure := func(first string) {
		if err == nil {
			err = write(filepath.Join(dir, t.file), t.config(count, first))
		}
	}
	configure("a")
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
	do("", t.plan)
	configure("b")
	do(changeOne, t.apply)
	do(destroy, t.destroy)
	return err
}
