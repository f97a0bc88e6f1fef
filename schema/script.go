package schema

import (
	"reflect"
	"slices"
	"strings"
	"time"
)

// The default limits of a JavaScript sandbox.
const (
	scriptMemory  = 64 << 20
	scriptSteps   = 1_000_000_000
	scriptTimeout = Duration(30 * time.Second)
)

// scriptRules are the fields that only JavaScript has.
var scriptRules = []string{"script", "snapshot", "limits.steps"}

// holdsForScripts reports whether a field, or a block that has one, means something to JavaScript. What only closes a door holds, as it has none.
func holdsForScripts(path string) bool {
	shared := strings.Fields(`name runtime labels on_demand max_age rollout audit limits.memory limits.timeout filesystem.hide network.deny`)
	return path != "audit.watch" && path != "audit.allow_processes" && slices.ContainsFunc(append(shared, scriptRules...), func(rule string) bool {
		return rule == path || strings.HasPrefix(rule, path+".") || strings.HasPrefix(path, rule+".")
	})
}

func (s *Sandbox) hasScript() bool { return s.Script != "" || s.Snapshot != "" }

// refuseMisplaced objects to the rules of JavaScript on another runtime, and the other way round.
func (l *loader) refuseMisplaced(r *Resource) (ok bool) {
	s, bare := r.Spec.Sandbox, &Sandbox{}
	if s.Runtime != RuntimeJS && s.Script == "" && r.Sets("script") && !slices.Contains(r.nulls, "script") {
		l.Fail(r.Where("script", ""), "Empty script", `Write some JavaScript, or set runtime = "js" for an empty heap.`)
		return false
	}
	if s.Limits.Steps == 0 && r.Sets("limits.steps") && !slices.Contains(r.nulls, "limits.steps") { // a flag's, which no block has checked
		l.Fail(r.Where("limits.steps", ""), "Invalid steps", "It must be 1 or more. There is no unlimited.")
		return false
	}
	if s.Runtime != RuntimeJS && !s.hasScript() && s.Limits.Steps == 0 {
		return true
	}
	if s.Runtime == RuntimeJS && r == l.config.OneShot && l.options.Run.Learn {
		l.Fail(r.Where("", ""), "Not for JavaScript",
			"A JavaScript sandbox has no files or network, so there is nothing to learn. Drop -learn.")
		return false
	}
	bare.setDefaults()
	if r == l.config.OneShot && !r.Sets("command") && !r.Sets("entrypoint") { // what run is given is source
		bare.Entrypoint, bare.Command = s.Entrypoint, s.Command
	}
	if s.Snapshot != "" { // so that no other sandbox may write it
		l.inputs[l.config.Anchors.Abs(s.Snapshot)] = true
	}
	ok = true
	for _, d := range diffStruct(nil, "", reflect.ValueOf(*bare), reflect.ValueOf(*s), false) {
		switch {
		case s.Runtime == RuntimeJS && !holdsForScripts(d.Path):
			l.Fail(r.Where(d.Path, ""), "Not for JavaScript",
				"A JavaScript sandbox has no files, programs, environment or network, so %s cannot hold. Remove it.", d.Path)
		case s.Runtime != RuntimeJS && slices.Contains(scriptRules, d.Path):
			l.Fail(r.Where(d.Path, ""), "Only for JavaScript", `This sandbox's runtime is %s. Remove %s, or set runtime = "js".`, s.Runtime, d.Path)
		default:
			continue
		}
		ok = false
	}
	return ok
}

// settleScript gives a JavaScript sandbox its own defaults in place of a program's.
func settleScript(r *Resource) {
	s := r.Spec.Sandbox
	s.Restart, s.StopTimeout, s.Privileges, s.Filesystem.System = "", 0, Privileges{}, false
	s.Limits.Pids = 1
	if !r.Sets("limits.memory") {
		s.Limits.Memory = scriptMemory
	}
	if s.Limits.Steps == 0 {
		s.Limits.Steps = scriptSteps
	}
	if s.Limits.Timeout == 0 {
		s.Limits.Timeout = scriptTimeout
	}
}
