//go:build linux

package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// policyRule is one condition in both languages. In Rego, s is the sandbox and the body holds for an offender.
type policyRule struct{ condition, offence string }

// policyRules are ten kinds of rule, each with five different bounds. A few sandboxes offend against some.
func policyRules() (rules []policyRule) {
	for i := range 5 {
		with := func(condition, offence string, value any) {
			rules = append(rules, policyRule{fmt.Sprintf(condition, value), fmt.Sprintf(offence, value)})
		}
		with(`self.limits.memory <= bytes("%dMiB")`, `s.limits.memory > %d * 1048576`, 1060+i*100)
		with(`self.limits.pids <= %d`, `s.limits.pids > %d`, 1040+i*100)
		with(`self.limits.timeout != null && self.limits.timeout <= duration("%ds")`, `not within(s.limits.timeout, %d)`, 985+i*100)
		with(`self.labels.team != "team-%d"`, `s.labels.team == "team-%d"`, 976+i)
		with(`can(regex("^[a-z]+-[0-9]{1,%d}$", self.labels.team))`, `not regex.match("^[a-z]+-[0-9]{1,%d}$", s.labels.team)`, 3+i)
		with(`!contains(keys(self.env), "DEBUG_%d")`, `"DEBUG_%d" in object.keys(s.env)`, 970+i)
		with(`alltrue([for rule in self.network.allow : !startswith(rule, "api-%d.")])`, `some rule in s.network.allow; startswith(rule, "api-%d.")`, 966+i)
		with(`length(self.network.allow) <= %d`, `count(s.network.allow) > %d`, 2+i)
		with(`!contains(self.command, "--shard=%d")`, `"--shard=%d" in s.command`, 999+i*100_000)
		with(`self.restart == "always" || self.limits.pids >= %d`, `s.restart != "always"; s.limits.pids < %d`, 65-i)
	}
	return rules
}

// fleet is a number of sandboxes, each with its own command and environment. Their other settings
// take about 1,000 values each, or with distinct are each sandbox's own too, but for pids and restart.
type fleet struct {
	count    int
	distinct bool
}

// files returns the configuration, and its rules for conftest.
func (f fleet) files() (config, rego string) {
	own := "0"
	if f.distinct {
		own = "count.index"
	}
	config = fmt.Sprintf(`project { name = "bench-policies" }
sandbox "s" {
  count   = %[1]d
  command = ["worker", "--shard=${count.index}"]
  env     = { SHARD = count.index, "DEBUG_${count.index %% 971}" = "1" }
  labels  = { team = "team-${count.index %% 977}", shard = %[2]s }
  restart = count.index %% 2 == 1 ? "always" : "no"
  network { allow = ["api-${count.index %% 967}.example.com:443", "logs-${%[2]s}.example.com:443"] }
  limits {
    memory  = 1048576 * (64 + count.index %% 1000) - %[2]s
    pids    = 64 + count.index %% 983
    timeout = "${1000 * (11 + count.index %% 981) - %[2]s}ms"
  }
}
`, f.count, own)
	rego = `package main
sandboxes := [change.change.after | some change in input.resource_changes; change.type == "sandbox"]
within(value, most) if { value != null; value <= most }
`
	for i, rule := range policyRules() {
		config += fmt.Sprintf("policy \"p%d\" {\n  level = \"warn\"\n  condition = %s\n  error_message = \"offends p%[1]d: ${self.address}\"\n}\n", i, rule.condition)
		rego += fmt.Sprintf("warn contains message if { some s in sandboxes; %s; message := sprintf(\"offends p%d: %%s\", [s.address]) }\n", rule.offence, i)
	}
	return config, rego
}

// offences returns what a command has objected to, in an order of their own.
func offences(output string) (found []string) {
	for line := range strings.Lines(output) {
		if _, offence, objects := strings.Cut(line, "offends "); objects {
			found = append(found, strings.TrimSpace(offence))
		}
	}
	slices.Sort(found)
	return found
}

func childrenCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage) // it fails only for other arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// comparePolicies times 50 policies on 1,000 and 10,000 sandboxes. Sandform starts from the
// configuration. conftest starts from its finished JSON plan, and must find the same offences.
func comparePolicies(parent string, rounds int) error {
	contenders := [][]string{{"sandform", "validate"}, {"sandform", "plan"}, {"conftest", "test", "--no-color", "plan.json"}}
	fmt.Println("| Sandboxes | 50 policies by | ms | CPU, ms | ÷ 1,000 sandboxes (CPU) | conftest ÷ it (CPU) |\n|---|---|---|---|---|---|")
	var firstWall, firstCPU [3]float64
	for _, f := range []fleet{{count: 1000}, {count: 10_000}, {count: 10_000, distinct: true}} {
		dir, name := filepath.Join(parent, fmt.Sprint("policies-", f.count, "-", f.distinct)), strconv.Itoa(f.count)
		if f.distinct {
			name += ", sharing next to nothing"
		}
		config, rego := f.files()
		err := cmp.Or(os.MkdirAll(dir+"/policy", 0o755), os.WriteFile(dir+"/main.sf.hcl", []byte(config), 0o644), os.WriteFile(dir+"/policy/rules.rego", []byte(rego), 0o644))
		if err != nil {
			return err
		}
		planned, err := measure(dir, "sandform", "plan", "-json")
		if err = cmp.Or(err, os.WriteFile(dir+"/plan.json", []byte(planned.output), 0o644)); err != nil {
			return err
		}
		var walls, cpus [3][]float64
		var expected []string
		for range rounds {
			for i, args := range contenders {
				before := childrenCPU()
				s, err := measure(dir, args...)
				if err != nil {
					return err
				}
				walls[i], cpus[i] = append(walls[i], s.milliseconds), append(cpus[i], (childrenCPU()-before).Seconds()*1e3)
				found := offences(s.output)
				if expected == nil {
					expected = found
				}
				if len(found) == 0 || !slices.Equal(found, expected) {
					return fmt.Errorf("%s finds %d offences, and they are not the %d that validate finds", strings.Join(args, " "), len(found), len(expected))
				}
			}
		}
		for i, args := range contenders {
			wall, cpu := median(walls[i]), median(cpus[i])
			firstWall[i], firstCPU[i] = cmp.Or(firstWall[i], wall), cmp.Or(firstCPU[i], cpu)
			fmt.Printf("| %s | `%s` | %.0f | %.0f | %.1f (%.1f) | %.1f (%.1f) |\n", name, strings.Join(args[:2], " "), wall, cpu,
				wall/firstWall[i], cpu/firstCPU[i], median(walls[2])/wall, median(cpus[2])/cpu)
		}
	}
	return nil
}
