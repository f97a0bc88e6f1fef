//go:build unix

package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

var faultKills = flag.Int("faults.kills", 0, "how many kills must hit a running command on each runtime; by default, a few")

// operation is something to hurt.
type operation struct {
	name, config string
	runtimes     string
	// setUp, if set, follows the first apply.
	setUp func(v *victim)
	// round prepares a step. It returns the command to hurt, and what then recovers and checks the data.
	round func(v *victim, step int) (args []string, mend func())
}

func operations() []operation {
	return []operation{
		{"apply", "apply", "docker process kubernetes", storeData, changeRound},
		{"start", "apply", "docker process kubernetes", storeData, startRound},
		{"rollout", "rollout", "docker process kubernetes", nil, rolloutRound},
		{"build", "build", "docker process kubernetes", nil, buildRound},
		{"dockerfile", "dockerfile", "docker", nil, buildRound},
		{"unpack", "unpack", "process", nil, unpackRound},
		{"learn", "learn", "docker process", nil, learnRound},
		{"apply", "heaps", "js", fillHeap, heapsRound},
		{"call", "heaps", "js", fillHeap, callRound},
		{"snapshot", "heaps", "js", fillHeap, snapshotRound},
		{"restore", "heaps", "js", fillHeap, restoreRound},
	}
}

func TestKills(t *testing.T) {
	t.Parallel()
	for _, runtime := range []*driver{dockerDriver, processDriver, jsDriver} {
		t.Run(runtime.name, func(t *testing.T) {
			t.Parallel()
			killEach(t, runtime, operations())
		})
	}
}

func TestKubernetesKills(t *testing.T) {
	t.Parallel()
	all := operations()
	if *faultKills == 0 { // each takes as long as the other tests together
		all = all[:1]
	}
	killEach(t, kubernetesDriver, all)
}

func killEach(t *testing.T, runtime *driver, all []operation) {
	runtime.require(t)
	all = slices.DeleteFunc(all, func(o operation) bool {
		slow := o.name == "start" || o.name == "build" && runtime == dockerDriver // and much like another
		return !strings.Contains(o.runtimes, runtime.name) || slow && *faultKills == 0
	})
	var survived atomic.Int64
	t.Cleanup(func() { t.Logf("%s survived %d kills", runtime.name, survived.Load()) })
	for _, o := range all {
		t.Run(o.name, func(t *testing.T) {
			t.Parallel()
			o.suffer(newVictim(t, runtime, o.config), kill(), max(1, (*faultKills+len(all)-1)/len(all)), &survived)
		})
	}
}

// A fault runs a command, and hurts it that far through, from 0 to 1. It reports whether it hit.
type fault func(v *victim, args []string, at float64) (hit bool)

// unharmed is the at of a run that shows how long the command is, and what it leaves.
const unharmed = 1e6

// suffer goes on until the fault has hit that many times, each in another part of the command.
func (o operation) suffer(v *victim, hurt fault, times int, survived *atomic.Int64) {
	writeContext(v, 0)
	v.succeed(applyArgs...)
	if o.setUp != nil {
		o.setUp(v)
	}
	var clean census
	parts := v.random.Perm(times)
	for step, hits := 1, 0; hits < times; step++ {
		at := (float64(parts[hits]) + v.random.Float64()) / float64(times)
		if v.step = fmt.Sprintf("step %d", step); step == 1 {
			at = unharmed
		}
		args, mend := o.round(v, step)
		hit := hurt(v, args, at)
		v.noteCgroups()
		if mend(); step == 1 {
			clean = v.cleanCensus()
		}
		if v.requireCensus(clean); hit {
			hits++
			survived.Add(1)
			v.t.Logf("%d of %d survived: %s", hits, times, strings.SplitN(v.step, ";", 2)[0])
		}
	}
	v.step = "destroying"
	v.succeed("destroy", "-auto-approve", "-destroy-data")
	v.requireCensus(census{counts: map[string]int{"cached": clean.counts["cached"]}})
}

// timed is a fault that strikes at a moment of the command's real duration. hit looks at a command that it struck, once that has ended.
func timed(strike func(*exec.Cmd), hit func(command *exec.Cmd, output string) bool) fault {
	duration := time.Second
	return func(v *victim, args []string, at float64) bool {
		began, delay, struck := time.Now(), time.Duration(at*float64(duration)), make(chan struct{})
		command, output := v.start(args...)
		timer := time.AfterFunc(delay, func() { strike(command); close(struck) })
		_ = command.Wait()
		took, late := time.Since(began), timer.Stop()
		v.step += fmt.Sprintf(", %s after %s of %s; it said:\n%s", args[0], min(delay, took), duration, output)
		if !late {
			if <-struck; hit(command, output.String()) {
				duration += duration / 50 // so that the end stays in reach as the machine's load grows
				return true
			}
		}
		v.requireNoOwnFailure(command, output.String())
		duration = took
		return false
	}
}

func (v *victim) requireNoOwnFailure(command *exec.Cmd, output string) {
	if !command.ProcessState.Success() && (v.version != failingRelease || !strings.Contains(output, "every instance is back")) {
		v.t.Fatal("it failed by itself")
	}
}

func kill() fault {
	return timed(func(command *exec.Cmd) { _ = command.Process.Kill() }, func(command *exec.Cmd, _ string) bool { return !command.ProcessState.Exited() })
}

// changeMind has the apply after a kill go on, go back, or go further.
func changeMind(v *victim, step, before int) {
	if step > 1 {
		v.want([]int{v.version, v.version, before, v.version + 1}[v.random.IntN(4)])
	}
}

func storeData(v *victim) { v.succeed("exec", "keeper", "--", "sh", "-c", "echo precious >/data/file") }

func requireData(v *victim) {
	v.t.Helper()
	v.expect(fmt.Sprintf("precious\n%d hush", v.version), "exec", "keeper", "--", "sh", "-c", "cat /data/file; echo $RELEASE $SECRET")
}

func changeRound(v *victim, step int) ([]string, func()) {
	before := v.version
	v.want(10*step + step%2*2)
	return applyArgs, func() {
		changeMind(v, step, before)
		v.converge()
		requireData(v)
	}
}

// startRound kills an apply that starts from nothing but the volume, or the destroy before it.
func startRound(v *victim, step int) ([]string, func()) {
	args := []string{"destroy", "-auto-approve"}
	if step == 1 || v.random.IntN(4) > 0 {
		v.succeed(args...)
		args = applyArgs
	}
	return args, func() {
		v.converge()
		requireData(v)
	}
}

const failingRelease = -1

// rolloutRound sometimes rolls out a version that fails in the last stage, so that the kill may fall in its undoing.
func rolloutRound(v *victim, step int) ([]string, func()) {
	before, fails := v.version, step > 1 && v.random.IntN(3) == 0
	if v.want(10 * step); fails {
		v.want(failingRelease)
	}
	return applyArgs, func() {
		if fails {
			v.want(before)
		}
		changeMind(v, step, before)
		v.converge()
		for i := range 3 {
			v.expect(strconv.Itoa(v.version), "exec", fmt.Sprintf("web[%d]", i), "--", "sh", "-c", "echo $RELEASE")
		}
	}
}

const contextFiles, digestContext = 200, "cat /app/* | sha256sum"

// writeContext fills the folder that images are made of, and returns what digestContext prints of it.
func writeContext(v *victim, version int) string {
	if !strings.Contains(v.read("main.sf.hcl"), "./context") {
		return ""
	}
	all := sha256.New()
	for i := range contextFiles {
		text := strings.Repeat(fmt.Sprintln(v.project, version, i), 200)
		all.Write([]byte(text))
		v.write(fmt.Sprintf("context/app/%03d", i), text)
	}
	v.write("context/Dockerfile", "FROM "+v.runtime.image()+"\nCOPY app /copied\nRUN cp -r /copied /app\n")
	return fmt.Sprintf("%x  -", all.Sum(nil))
}

func buildRound(v *victim, step int) ([]string, func()) {
	digest := writeContext(v, 2*step)
	return applyArgs, func() {
		if step > 1 && v.random.IntN(3) == 0 {
			digest = writeContext(v, 2*step+1)
		}
		v.converge()
		v.expect(digest, "exec", "copied", "--", "sh", "-c", digestContext)
	}
}

func unpackRound(v *victim, _ int) ([]string, func()) {
	digest, args := writeContext(v, 0), []string{"run", "copied", "--", "sh", "-c", digestContext}
	roots, _ := filepath.Glob(filepath.Join(v.cache, "sandform", "images", "*", "root"))
	for _, root := range roots {
		v.check(os.RemoveAll(root))
	}
	return args, func() {
		v.expect(digest, args...)
		v.converge()
	}
}

// learnRound requires the user's file to be as it was, or as learning leaves it.
func learnRound(v *victim, step int) ([]string, func()) {
	data := fmt.Sprintf("data/%d", step)
	v.write(data, "read me")
	v.check(os.Chmod(filepath.Dir(v.dir), 0o755))
	before, args := v.read("main.sf.hcl"), []string{"run", "learner", "-learn", "--", "cat", v.path(data)}
	return args, func() {
		left := v.read("main.sf.hcl")
		v.succeed(args...)
		if learnt := v.read("main.sf.hcl"); left != before && left != learnt || !strings.Contains(learnt, data+`"`) {
			v.t.Fatalf("the kill left:\n%s\nand learning again:\n%s", left, learnt)
		}
		v.converge()
		v.write("main.sf.hcl", before)
	}
}

// fillHeap makes it large enough for its writing to be much of a command's time.
func fillHeap(v *victim) {
	v.succeed("eval", "keeper", "data = 'precious'; ballast = Float64Array.from({ length: 5e5 }, Math.random); 0")
}

// heapsRound requires the heap of a sandbox that is replaced to be in it still, or kept.
func heapsRound(v *victim, step int) ([]string, func()) {
	before, mark := v.version, strconv.Quote(fmt.Sprint("step ", step))
	v.succeed("eval", "replaced[0]", "data = "+mark)
	v.want(10*step + step%2*2)
	return applyArgs, func() {
		changeMind(v, step, before)
		v.converge()
		v.expect(`"precious"`, "eval", "keeper", "data")
		found := []string{v.output("eval", "replaced[0]", "data")}
		for _, kept := range heapFiles(v.project, "snapshots/replaced-*") {
			found = append(found, evalIn(v, kept, "data"))
		}
		if !slices.Contains(found, mark) {
			v.t.Fatalf("%s is lost; the heaps hold %s", mark, found)
		}
		v.check(removeFiles(heapFiles(v.project, "snapshots/*")))
	}
}

func evalIn(v *victim, snapshot, source string) string {
	v.t.Helper()
	return v.output("run", "keeper", "-set", "snapshot="+snapshot, "-set", "script=", "--", source)
}

func requireOneOf(v *victim, got string, allowed ...int) {
	v.t.Helper()
	if number, err := strconv.Atoi(got); err != nil || !slices.Contains(allowed, number) {
		v.t.Fatalf("the heap holds %s, not one of %d", got, allowed)
	}
}

// count is what the calls have come to, unless one was stored in part.
const count = "data === 'precious' && ballast.length === 5e5 && begun === ended ? ended : 'torn'"

func callRound(v *victim, step int) ([]string, func()) {
	v.succeed("eval", "keeper", fmt.Sprint("begun = ended = ", 2*step))
	return []string{"eval", "keeper", "begun++; ballast.reverse(); ++ended"}, func() {
		v.converge()
		requireOneOf(v, v.output("eval", "keeper", count), 2*step, 2*step+1)
	}
}

func snapshotRound(v *victim, step int) ([]string, func()) {
	v.succeed("eval", "keeper", fmt.Sprint("begun = ended = ", step))
	args := []string{"snapshot", "keeper", "-out=out.snap"}
	return args, func() {
		requireOneOf(v, evalIn(v, "out.snap", count), step-1, step)
		v.succeed(args...)
		v.converge()
	}
}

// restoreRound requires the heap that is given up to be in the sandbox still, or kept.
func restoreRound(v *victim, step int) ([]string, func()) {
	if step == 1 {
		v.succeed("snapshot", "keeper", "-out=first.snap")
	}
	v.succeed("eval", "keeper", fmt.Sprint("begun = ended = ", step))
	return []string{"restore", "keeper", "first.snap"}, func() {
		v.converge()
		now, kept := v.output("eval", "keeper", count), heapFiles(v.project, "snapshots/*.snap")
		if now == "0" && len(kept) == 1 {
			now = evalIn(v, kept[0], count)
		}
		requireOneOf(v, now, step)
		v.check(removeFiles(kept))
	}
}

func TestDamagedFiles(t *testing.T) {
	for _, runtime := range []*driver{dockerDriver, processDriver, jsDriver} {
		t.Run(runtime.name, func(t *testing.T) { t.Parallel(); runScripts(t, "faults/stored", runtime) })
	}
}
