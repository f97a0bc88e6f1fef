//go:build linux

package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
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

// comparePolicies times 50 policies on 1,000 and 10,000 sandboxes. Sandform starts from the
// configuration. conftest starts from its finished JSON plan, and must find the same offences.
func comparePolicies(b bench) error {
	contenders := [][]string{{"sandform", "validate"}, {"sandform", "plan"}, {"conftest", "test", "--no-color", "plan.json"}}
	var tenth float64
	for _, f := range []fleet{{count: 1000}, {count: 10_000}, {count: 10_000, distinct: true}} {
		dir, name := filepath.Join(b.dir, fmt.Sprint("policies-", f.count, "-", f.distinct)), thousands(f.count)+" sandboxes"
		if f.distinct {
			name += " that share next to nothing"
		}
		config, rego := f.files()
		err := cmp.Or(write(dir+"/main.sf.hcl", config), write(dir+"/policy/rules.rego", rego))
		if err != nil {
			return err
		}
		planned, err := measure(dir, "sandform", "plan", "-json")
		if err = cmp.Or(err, write(dir+"/plan.json", planned.output)); err != nil {
			return err
		}
		var times [3][]float64
		var expected []string
		for range b.rounds {
			for i, args := range contenders {
				s, err := measure(dir, args...)
				if err != nil {
					return err
				}
				times[i] = append(times[i], s.milliseconds)
				found := offences(s.output)
				if expected == nil {
					expected = found
				}
				if len(found) == 0 || !slices.Equal(found, expected) {
					return fmt.Errorf("%s finds %d offences, and they are not the %d that validate finds", strings.Join(args, " "), len(found), len(expected))
				}
			}
		}
		validate, plan, conftest := median(times[0]), median(times[1]), median(times[2])
		if tenth == 0 {
			tenth = validate
		} else if !f.distinct {
			b.report(row{"`validate`, 50 policies, " + name, milliseconds, validate, "1,000", tenth, within(12)})
		}
		b.report(row{"`validate`, 50 policies, " + name, milliseconds, validate, "conftest", conftest, faster(2).when(f.count == 10_000)},
			row{"`plan`, the same", milliseconds, plan, "conftest", conftest, nil})
	}
	return nil
}
