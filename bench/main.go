//go:build linux

// Command bench measures Sandform and its peers on one machine, and prints one table. bench/run starts it.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// part is one area of the table. Each runs in a process of its own, so that none can end or burden another.
type part struct {
	name, area string
	run        func(bench) error
	wrapper    string // the command that it runs under
}

func parts() []part {
	return []part{
		{name: "tools", area: "Life cycle", run: compareTools},
		{name: "audit", area: "Audits", run: compareAudit},
		{name: "launch", area: "Launch", run: compareLaunch},
		{name: "hiding", area: "Hidden files", run: compareHiding},
		{name: "egress", area: "Network", run: compareEgress},
		{name: "learning", area: "Learning", run: compareLearning},
		{name: "javascript", area: "JavaScript", run: compareJavaScript},
		{name: "policies", area: "Policies", run: comparePolicies},
		{name: "kubernetes", area: "Kubernetes", run: compareKubernetes, wrapper: "scripts/with-cluster --no-node"},
		{name: "build", area: "Images", run: compareBuild},
		{name: "commands", area: "One sandbox", run: timeCommandsHere},
		{name: "cluster", area: "One sandbox", run: timeCommandsInCluster, wrapper: "scripts/with-cluster"},
		{name: "growth-process", area: "Growth", run: growing("%s live processes", 300, liveSandboxes("process"))},
		{name: "growth-docker", area: "Growth", run: growing("%s live on Docker", 300, liveSandboxes("docker"))},
		{name: "growth-js", area: "Growth", run: growing("%s live in JavaScript", 300, liveSandboxes("js"))},
		{name: "growth-declared", area: "Growth", run: growing("%s declared", 10_000, declaredSandboxes)},
		{name: "growth-image", area: "Growth", run: growing("Image of %s MB", 1000, largeImage)},
		{name: "growth-context", area: "Growth", run: growing("Context of %s files", 100_000, largeContext)},
		{name: "growth-baseline", area: "Growth", run: growing("Baseline of %s files", 100_000, largeBaseline)},
		{name: "growth-rules", area: "Growth", run: growing("%s file rules", 5000, fileRules)},
		{name: "growth-heap", area: "Growth", run: growing("Heap of %s MB", 100, largeHeap)},
	}
}

// bench is what a part works with.
type bench struct {
	area, dir      string // dir is the part's own, and is removed after it
	plugins, sizes string
	rounds, plans  int
}

func main() {
	log.SetFlags(0)
	if len(os.Args) > 2 && os.Args[1] == clientVerb {
		if err := runClient(os.Args[2:]); err != nil {
			log.Fatal(err)
		}
		return
	}
	var b bench
	var names []string
	for _, p := range parts() {
		names = append(names, p.name)
	}
	flag.StringVar(&b.plugins, "plugins", "", "the folder of OpenTofu's providers")
	flag.StringVar(&b.sizes, "sizes", "1,10,100", "the numbers of sandboxes beside Compose and OpenTofu")
	flag.IntVar(&b.rounds, "rounds", 3, "how often each slow measurement is made")
	flag.IntVar(&b.plans, "plans", 9, "how often each quick one is made in a round")
	only := flag.String("only", strings.Join(names, ","), "the parts to run; growth stands for all that start with it")
	scratch := flag.String("within", "", "run one part in this process, in this folder (the program passes it to itself)")
	flag.Parse()

	var chosen []part
	for name := range strings.SplitSeq(*only, ",") {
		matching := slices.DeleteFunc(parts(), func(p part) bool { return !strings.HasPrefix(p.name+"-", name+"-") })
		if len(matching) == 0 {
			log.Fatalf("there is no part %q; there are %s", name, strings.Join(names, ", "))
		}
		chosen = append(chosen, matching...)
	}
	var err error
	if *scratch == "" {
		err = runAll(chosen)
	} else {
		err = chosen[0].runWithin(*scratch, b)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func runAll(chosen []part) error {
	scratch, err := os.MkdirTemp("", "sandform-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	fmt.Println(tableHead)
	var failed []string
	for _, p := range chosen {
		args := slices.Concat(strings.Fields(p.wrapper), os.Args, []string{"-only=" + p.name, "-within=" + scratch})
		command := exec.Command(args[0], args[1:]...)
		command.Stdout, command.Stderr = os.Stdout, os.Stderr
		if err := cmp.Or(command.Run(), os.RemoveAll(filepath.Join(scratch, p.name))); err != nil {
			failed = append(failed, fmt.Sprintf("%s (%v)", p.name, err))
		}
	}
	if failed != nil {
		return fmt.Errorf("these parts failed: %s", strings.Join(failed, ", "))
	}
	return nil
}

// runWithin keeps in scratch whatever the part and its commands write.
func (p part) runWithin(scratch string, b bench) error {
	b.area, b.dir = p.area, filepath.Join(scratch, p.name)
	for variable, folder := range map[string]string{"TMPDIR": "tmp", "XDG_CACHE_HOME": "cache", "XDG_STATE_HOME": "state"} {
		folder = filepath.Join(scratch, folder)
		if err := cmp.Or(os.MkdirAll(folder, 0o755), os.Setenv(variable, folder)); err != nil {
			return err
		}
	}
	if err := os.Mkdir(b.dir, 0o755); err != nil {
		return err
	}
	// Sandform compiles its helper once for each version, as OpenTofu installs its provider once.
	if _, err := measure(b.dir, "sandform", "doctor"); err != nil && p.wrapper == "" {
		return err
	}
	return p.run(b)
}
